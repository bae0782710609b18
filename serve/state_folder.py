"""A team's state on this machine: its store, its token, and who is serving it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from pydantic import BaseModel

from shoal.actors.spec.failure import Cause, ShoalError

STATE_FOLDER = ".shoal"
LOOPBACK = {"127.0.0.1", "localhost", "::1"}


class Server(BaseModel):
    pid: int
    url: str


class StateInUse(ShoalError):
    pass


@dataclass(frozen=True)
class StateFolder:
    path: Path
    store_url: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, team: Path, chosen: Path | None = None, store: str | None = None) -> "StateFolder":
        """`team` is the team's file or folder."""
        beside = (team if team.is_dir() else team.parent) / STATE_FOLDER
        return cls((chosen or beside).resolve(), store or os.environ.get("SHOAL_STORE"))

    @property
    def store(self) -> str:
        return self.store_url or str(self.database)

    @property
    def database(self) -> Path:
        return self.path / "shoal.db"

    @property
    def log(self) -> Path:
        return self.path / "shoal.log"

    def token(self) -> str | None:
        """The operator's token."""
        file = self.path / "token"
        return os.environ.get("SHOAL_TOKEN") or (
            file.read_text().strip() if file.exists() else None
        )

    def token_for(self, url: str) -> str | None:
        """The token, only if `url` is this state's own server: it must not go to another."""
        if (server := self.server()) is None:
            return None
        theirs, ours = urlsplit(url), urlsplit(server.url)
        same_host = theirs.hostname == ours.hostname or {theirs.hostname, ours.hostname} <= LOOPBACK
        return self.token() if same_host and theirs.port == ours.port else None

    def server(self) -> Server | None:
        """The last process to announce itself, which may have been killed since."""
        try:
            return Server.model_validate_json((self.path / "server.json").read_bytes())
        except FileNotFoundError:
            return None

    def announce(self, url: str) -> None:
        self._write("server.json", Server(pid=os.getpid(), url=url).model_dump_json())

    @contextmanager
    def owned(self, patience_s: float = 0, token: str | None = None) -> Iterator[None]:
        """Holds the folder against other processes, which get `StateInUse`."""
        lock = FileLock(self.path / "lock", timeout=patience_s, thread_local=False)
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
            (self.path / "server.json").unlink(missing_ok=True)
            if not (self.path / ".gitignore").exists() and self.path.name == STATE_FOLDER:
                self._write(".gitignore", "*\n")
            if token or not self.token():
                self._write("token", token or secrets.token_urlsafe(32))
            self.database.touch(mode=0o600)
        except Timeout:
            server = self.server()
            holder = f"served by process {server.pid} at {server.url}" if server else "in use"
            raise StateInUse(
                f"The state in {self.path} is already {holder}.", Cause.REFUSED
            ) from None
        except OSError as error:
            message = f"Cannot keep state in {self.path}: {error.strerror}. Choose another --state."
            raise ShoalError(message, Cause.INVALID) from None
        try:
            yield
        finally:
            (self.path / "server.json").unlink(missing_ok=True)
            lock.release()

    def _write(self, name: str, text: str) -> None:
        draft = self.path / f"{name}.new"
        draft.touch(mode=0o600)
        draft.write_text(text)
        draft.replace(self.path / name)
