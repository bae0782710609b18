"""A team's state on this machine: its store, its token, and who is serving it."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout
from pydantic import BaseModel

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.peers import LOOPBACK

STATE_FOLDER = ".shoal"


class Server(BaseModel):
    pid: int
    url: str


class StateInUse(ShoalError):
    pass


@dataclass(frozen=True)
class StateFolder:
    path: Path
    store_url: str | None = field(default=None, repr=False)
    env_file: Path | None = None
    """The team's .env, so that every command finds the store and token that its server has."""

    @classmethod
    def of(cls, team: Path, chosen: Path | None = None, store: str | None = None) -> "StateFolder":
        """`team` is the team's file or folder."""
        folder = (team if team.is_dir() else team.parent).resolve()
        return cls((chosen or folder / STATE_FOLDER).resolve(), store, folder / ".env")

    @property
    def store(self) -> str:
        chosen = self.store_url or (self.env_file and self._setting("SHOAL_STORE"))
        return chosen or str(self.database)

    @property
    def database(self) -> Path:
        return self.path / "shoal.db"

    @property
    def log(self) -> Path:
        return self.path / "shoal.log"

    def token(self) -> str | None:
        """The operator's token."""
        file, token = self.path / "token", self._setting("SHOAL_TOKEN")
        if token and not re.fullmatch(r"[ -~]+", token):
            raise ShoalError("SHOAL_TOKEN can hold only printable ASCII.", Cause.INVALID)
        return token or (file.read_text().strip() if file.exists() else None)

    def token_for(self, url: str) -> str | None:
        """An exported token is for any URL. This team's own goes to no server but its own."""
        return self.token() if os.environ.get("SHOAL_TOKEN") or self._is_served_at(url) else None

    def server(self) -> Server | None:
        """The process that serves the team now. A killed one's port may be another's by now."""
        try:
            file = (self.path / "server.json").open("rb")
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        import fcntl  # late, since the client imports this module on any system

        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return Server.model_validate_json(file.read())
        return None

    @contextmanager
    def announced(self, url: str) -> Iterator[None]:
        """The file counts only while it is locked, which ends with this process."""
        import fcntl

        file = self._write("server.json", Server(pid=os.getpid(), url=url).model_dump_json())
        with file.open("r+b") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            yield

    @contextmanager
    def owned(self, patience_s: float = 0, token: str | None = None) -> Iterator[None]:
        """Holds the folder against other processes, which get `StateInUse`."""
        lock = FileLock(self.path / "lock", timeout=patience_s, thread_local=False)
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire()
            if not (self.path / ".gitignore").exists() and self.path.name == STATE_FOLDER:
                self._write(".gitignore", "*\n")
            if token or not self.token():
                self._write("token", token or secrets.token_urlsafe(32))
            for private in (self.database, self.log):
                private.touch(mode=0o600)
        except Timeout:
            server = self.server()
            holder = f"served by process {server.pid} at {server.url}" if server else "in use"
            raise StateInUse(
                f"The state in {self.path} is already {holder}.", Cause.REFUSED
            ) from None
        except OSError as error:
            raise self._unusable(error) from None
        try:
            yield
        finally:
            lock.release()

    def _is_served_at(self, url: str) -> bool:
        if (server := self.server()) is None:
            return False
        theirs, ours = urlsplit(url), urlsplit(server.url)
        same_host = theirs.hostname == ours.hostname or {theirs.hostname, ours.hostname} <= LOOPBACK
        return same_host and theirs.port == ours.port

    def _setting(self, name: str) -> str:
        if name in os.environ or not (self.env_file and self.env_file.is_file()):
            return os.environ.get(name, "").strip()
        from shoal.actors.spec.loading.env_file import read_env

        return read_env(self.env_file).get(name, "").strip()

    def _write(self, name: str, text: str) -> Path:
        draft = self.path / f"{name}.new"
        try:
            draft.touch(mode=0o600)
            draft.write_text(text)
            return draft.replace(self.path / name)
        except OSError as error:
            raise self._unusable(error) from None

    def _unusable(self, error: OSError) -> ShoalError:
        message = f"Cannot keep state in {self.path}: {error.strerror}. Choose another --state."
        return ShoalError(message, Cause.INVALID)
