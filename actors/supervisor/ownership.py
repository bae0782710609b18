"""Who may write a store.

A tenure is one start of a team; it outlasts restarts of the supervisor's process. The owner is the
tenure's latest process. The writer is the owner, or a command that borrowed the store while its
owner was silent. Every commit checks that it comes from the writer. Only a transaction that
shuts out all earlier writers may migrate the store.
"""

import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.supervisor.database import RETRY_AFTER_S, Database, StoreDown, open_database
from shoal.actors.supervisor.schema import create_if_empty, is_current, migrate

BEAT_S = 0.5
SILENT_BEATS = 20
"""An owner that misses this many is taken for dead. They are counted, so no clocks need agree."""


class Superseded(StoreDown):
    """A later start of the team has taken the store, for good."""


class Ownership:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._who_writes = f"SELECT owner, writer FROM shoal{database.for_update}"
        self._me = uuid.uuid4().hex
        self._tenure: str | None = None
        self._released = threading.Event()
        self._heart: threading.Thread | None = None
        self.visiting = False
        """It only reads until it has to write, and then borrows the store."""
        self.overtaken = False
        """Someone else has been seen as the writer."""

    def await_vacancy(self, team: str | None = None) -> str | None:
        """Gives the last tenure once it is over or has fallen silent. A live one is an error."""
        check_usable(self._db, team)
        sql = "SELECT tenure, host, beats FROM shoal LEFT JOIN tenures ON id = tenure"
        first = self._db.query(sql)[0]
        tenure: str | None = first[0]
        for _ in range(0 if first[2] is None else SILENT_BEATS):
            time.sleep(BEAT_S)
            _, host, beats = latest = self._db.query(sql)[0]
            if beats is None and latest[0] == tenure:
                break
            if latest != first:
                raise self._in_use(host)
        self._db.evict_writers()
        with self._db.transaction():
            self._follow(tenure)
            self._db.query("UPDATE tenures SET beats = NULL WHERE id = ?", tenure)
            self._db.query("UPDATE shoal SET version = version")  # fails if it is read-only
        return tenure

    def claim(self, team: str | None = None, tenure: str | None = None) -> None:
        """From now on, all earlier writers are refused. A restart gives the same `tenure` again."""
        check_usable(self._db, team)
        tenure = tenure or self._me
        if self._db.query("SELECT 1 FROM tenures WHERE id = ?", tenure):
            if self._db.query("SELECT tenure FROM shoal")[0][0] != tenure:
                raise self._superseded()
            self._db.evict_writers()
            last: str | None = tenure
        else:
            last = self.await_vacancy(team)
        with self._db.transaction():
            self._follow(last)
            self._db.query(
                "UPDATE shoal SET team = COALESCE(?, team), tenure = ?, owner = ?, writer = ?",
                *(team, tenure, self._me, self._me),
            )
            self._db.query(
                "INSERT INTO tenures VALUES (?, ?, ?) ON CONFLICT (id)"
                " DO UPDATE SET host = excluded.host",
                *(tenure, socket.gethostname(), 0 if self._db.shared else None),
            )
        self._tenure = tenure
        if self._db.shared:  # a file is guarded by the lock on its state folder
            self._heart = threading.Thread(target=self._beat, name="shoal-store", daemon=True)
            self._heart.start()

    def visit(self, team: str | None = None) -> None:
        """For a command that works on the store of a team that may be served from elsewhere."""
        check_usable(self._db, team)
        if not is_current(self._db):
            self.await_vacancy()
        self.visiting = True

    def resume(self) -> None:
        """Becomes the writer again, once every commit still in doubt has been settled."""
        if self.visiting:
            self.await_vacancy()
        elif self._tenure is None:
            return
        elif self._db.query("SELECT owner FROM shoal")[0][0] != self._me:
            raise self._superseded()
        self._db.evict_writers()
        with self._db.transaction():
            [(owner, writer)] = self._db.query(self._who_writes)
            if owner != self._me and not self.visiting:
                raise self._superseded()
            if writer != self._me:
                self._db.query("UPDATE shoal SET writer = ?", self._me)
        self.overtaken = False

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._db.transaction():
            [(owner, writer)] = self._db.query(self._who_writes)
            if writer != self._me:
                if owner != self._me and not self.visiting:
                    raise self._superseded()
                message = f"Another process has changed the store {self._db.name}."
                raise StoreDown(message, Cause.UNAVAILABLE, RETRY_AFTER_S)
            yield

    def release(self) -> None:
        """Lets the next owner in without a wait. Until one comes, commits still pass."""
        self._released.set()
        if self._heart:
            self._heart.join()

    def _beat(self) -> None:
        mine = "WHERE id = (SELECT tenure FROM shoal WHERE owner = ?)"
        with closing(self._db.twin()) as database:
            while not self._released.wait(BEAT_S):
                with suppress(ShoalError):  # the commits meet the same failure, and report it
                    database.query(
                        f"UPDATE tenures SET beats = COALESCE(beats, 0) + 1 {mine}", self._me
                    )
                    owner, writer = database.query("SELECT owner, writer FROM shoal")[0]
                    self.overtaken |= writer != self._me
                    if owner != self._me:
                        return
            with suppress(ShoalError):
                database.query(f"UPDATE tenures SET beats = NULL {mine}", self._me)

    def _follow(self, last: str | None) -> None:
        """Holds the store for this transaction, and brings it to this release's format."""
        if self._db.query(f"SELECT tenure FROM shoal{self._db.for_update}")[0][0] != last:
            raise self._superseded()
        if not is_current(self._db):
            migrate(self._db)
            self._db.query("UPDATE shoal SET owner = NULL, writer = NULL")

    def _in_use(self, host: str) -> ShoalError:
        message = (
            f"The store {self._db.name} is being served from {host}."
            " Reach that server with --url, or stop it first."
        )
        return ShoalError(message, Cause.REFUSED)

    def _superseded(self) -> Superseded:
        message = f"Another supervisor has taken over the store {self._db.name}."
        return Superseded(message, Cause.UNAVAILABLE)


def check_usable(database: Database, team: str | None = None) -> None:
    """Refuses a store that was moved, or is another team's. An empty database becomes a store."""
    create_if_empty(database)
    [(theirs, moved_to)] = database.query("SELECT team, moved_to FROM shoal")
    if moved_to:
        message = f"The store {database.name} was moved. Use --store with {moved_to}."
        raise ShoalError(message, Cause.INVALID)
    if database.shared and team and theirs not in (None, team):
        message = (
            f"The store {database.name} belongs to the team '{theirs}', not '{team}'."
            " Give each team a database or a schema of its own."
        )
        raise ShoalError(message, Cause.INVALID)


def check_vacant(location: str, team: str) -> None:
    """Raises what would keep a supervisor from this store, before any is started."""
    with closing(open_database(location)) as database:
        Ownership(database).await_vacancy(team)
