"""The `alerts:` block of team.yaml."""

from pydantic import HttpUrl, SecretStr, TypeAdapter, ValidationError, field_validator

from shoal.actors.spec.base import Seconds, Section


class Alerts(Section):
    webhook: SecretStr
    stuck_after: Seconds = 600
    """A running job in which nothing happens for this long is stuck."""

    @field_validator("webhook")
    @classmethod
    def _is_a_url(cls, webhook: SecretStr) -> SecretStr:
        try:
            return SecretStr(str(TypeAdapter(HttpUrl).validate_python(webhook.get_secret_value())))
        except ValidationError:
            raise ValueError("write a URL that starts with https:// or http://") from None
