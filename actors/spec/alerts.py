"""The `alerts:` block of team.yaml."""

from pydantic import SecretStr

from shoal.actors.spec.base import Section


class Alerts(Section):
    webhook: SecretStr
