"""Downloads from the Hugging Face Hub that resume. The Hub's own client starts a file over."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import httpx2
from huggingface_hub import constants, get_hf_file_metadata, get_session, hf_hub_url
from huggingface_hub.errors import OfflineModeIsEnabled

from shoal.actors.agent.models.local.progress import Advance
from shoal.actors.spec.failure import Cause, ShoalError


@dataclass(frozen=True)
class Download:
    url: str
    size: int
    digest: str
    path: Path

    @classmethod
    def of(cls, repository: str, name: str, folder: Path) -> "Download":
        url = hf_hub_url(repository, name)
        with _explained(url):
            found = get_hf_file_metadata(url, token=False)
        if not found.size or not found.etag or not re.fullmatch("[0-9a-f]{40,64}", found.etag):
            raise ShoalError(
                f"{url} came without a size and a checksum. Is a proxy answering for it?",
                Cause.UNAVAILABLE,
            )
        # Named by content, so that a file which changed on the Hub is never joined to an old part.
        return cls(url, found.size, found.etag, folder / found.etag)

    @property
    def bytes_on_disk(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def finish(self, advance: Advance) -> None:
        if self.bytes_on_disk < self.size:
            with _explained(self.url):
                self._fetch_the_rest(advance)
        if self._digest_on_disk() != self.digest:
            self.path.unlink()
            raise ShoalError(
                f"{self.url} arrived damaged. Run again to download it afresh.", Cause.UNAVAILABLE
            )

    def _fetch_the_rest(self, advance: Advance) -> None:
        start = self.bytes_on_disk
        request = get_session().stream(
            "GET",
            self.url,
            headers={"Range": f"bytes={start}-", "Accept-Encoding": "identity"},
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        )
        with request as response, self.path.open("ab") as file:
            response.raise_for_status()
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                file.truncate(0)
                advance(-start)
            for chunk in response.iter_bytes():
                advance(file.write(chunk))

    def _digest_on_disk(self) -> str:
        # The Hub knows a large file by its SHA-256, and a small one by its git object id.
        is_large = len(self.digest) == 64
        digest = hashlib.sha256() if is_large else hashlib.sha1(b"blob %d\0" % self.size)
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, lambda: digest).hexdigest()


@contextmanager
def _explained(url: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, OfflineModeIsEnabled) as error:
        response = getattr(error, "response", None)
        reason = f"HTTP {response.status_code}" if response else str(error) or type(error).__name__
        raise ShoalError(
            f"Cannot download the local model from {url} ({reason}). Check the network and run"
            " again: the download resumes. To stay offline, name a file with local:FILE.gguf.",
            Cause.UNAVAILABLE,
        ) from None
