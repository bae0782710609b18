"""Job files: records in the job's own scope, so every node sees the same."""

import base64
from pathlib import PurePosixPath
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from shoal.actors.spec.base import Section

MAX_PATH_CHARS = 512
MAX_FILE_BYTES = 20 * 2**20


def clean_path(path: str) -> str:
    """The one spelling of a path inside a job."""
    parts = PurePosixPath(path.lstrip("/")).parts
    if not parts or ".." in parts or "\\" in path or not path.isprintable():
        raise ValueError(f"{path[:80]!r} is not a path inside the job, such as notes/plan.md")
    if len(path) > MAX_PATH_CHARS:
        raise ValueError(f"a path has at most {MAX_PATH_CHARS} characters")
    return "/".join(parts)


JobPath = Annotated[str, AfterValidator(clean_path)]


class File(Section):
    """Holds `text`, or else `base64`."""

    text: str | None = None
    base64: str | None = None
    media_type: str | None = None
    written_by: str | None = None
    """The idempotency key of the call that wrote it; None for a file that came with the job."""

    @classmethod
    def of(cls, content: bytes, **facts: str | None) -> Self:
        try:
            return cls(text=content.decode(), **facts)
        except UnicodeDecodeError:
            return cls(base64=base64.b64encode(content).decode(), **facts)

    @property
    def content(self) -> bytes:
        if self.text is not None:
            return self.text.encode()
        return base64.b64decode(self.base64 or "", validate=True)

    @model_validator(mode="after")
    def _is_storable(self) -> Self:
        if (self.text is None) == (self.base64 is None):
            raise ValueError("give either `text` or `base64`")
        if len(self.content) > MAX_FILE_BYTES:
            raise ValueError(f"a file holds at most {MAX_FILE_BYTES // 2**20} MB")
        return self
