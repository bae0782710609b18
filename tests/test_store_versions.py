"""Stores of an older or a newer format, and things that are not stores."""

import sqlite3
from contextlib import closing

import pytest

from shoal.actors.spec.failure import ShoalError
from shoal.actors.supervisor import schema
from shoal.actors.supervisor.copying import back_up
from shoal.actors.supervisor.database import StoreDown, open_database
from shoal.actors.supervisor.ownership import Ownership, Superseded, check_vacant
from shoal.actors.supervisor.schema import MIGRATIONS, version_of
from tests.harness import cli
from tests.stores import Desk

TODAY = len(MIGRATIONS)
LABELS = ["CREATE TABLE labels (id {name})", "INSERT INTO labels SELECT id FROM jobs"]


@pytest.fixture
def upgrade(monkeypatch):
    """Makes this a later release, which has these migrations more."""
    return lambda *more: monkeypatch.setattr(schema, "MIGRATIONS", [*MIGRATIONS, *more])


def visit(location, team):
    with closing(open_database(location)) as database:
        Ownership(database).visit(team)


def everything(database):
    return {table: database.query(f"SELECT * FROM {table}") for table in database.tables()}


@pytest.mark.parametrize("use", [check_vacant, visit])
def test_an_older_store_is_migrated_once_and_its_last_owner_shut_out(location, upgrade, use):
    with Desk(location) as old:
        old.start("open")
        old.store.ownership.release()
        upgrade(LABELS, ["UPDATE labels SET id = id || '!'"])
        use(location, "depot")
        with pytest.raises(Superseded):
            old.start("lost")
    with Desk(location) as new:
        assert new.database.query("SELECT id FROM labels") == [("open!",)]
        new.finish("open")


def test_a_supervisor_that_restarts_on_a_later_release_migrates(location, upgrade):
    with Desk(location, "same"):
        upgrade(LABELS)
        with Desk(location, "same") as new:
            assert version_of(new.database) == TODAY + 1


def test_a_migration_that_fails_changes_nothing(location, upgrade):
    with Desk(location) as old:
        old.start("open")
        old.store.ownership.release()
        before = everything(old.database)
        upgrade(LABELS, ["UPDATE missing SET id = 1"])
        with pytest.raises(StoreDown, match="missing"):
            check_vacant(location, "depot")
        assert everything(old.database) == before


def test_a_backup_leaves_an_older_servers_store_in_its_format(location, upgrade, tmp_path):
    with Desk(location) as old:
        old.start("open")
        upgrade(LABELS)
        with closing(open_database(location)) as source:
            assert back_up(source, tmp_path / "backup.db") == 1
        old.finish("open")
        with closing(open_database(str(tmp_path / "backup.db"))) as backup:
            assert version_of(backup) == version_of(old.database) == TODAY


@pytest.mark.full
@pytest.mark.parametrize("use", [check_vacant, visit])
def test_a_live_older_server_keeps_its_format(postgres_url, upgrade, use):
    with Desk(postgres_url) as old:
        upgrade(LABELS)
        with pytest.raises(ShoalError, match="is being served from"):
            use(postgres_url, "depot")
        assert version_of(old.database) == TODAY
        old.start("kept")


def test_every_command_refuses_a_newer_store_untouched(tmp_path, location):
    (tmp_path / "steps.py").write_text("def work(task): ...")
    (tmp_path / "team.yaml").write_text(
        "name: depot\nagents: {clerk: {description: Works., run: 'steps:work'}}"
    )
    commands = [["serve", "."], ["run", ".", "Hello"], ["jobs"], ["cancel", "open"]]
    commands += [["tokens", "create", "ann"], ["store", "backup", "backup.db"]]
    with Desk(location) as desk:
        desk.start("open")
        desk.store.ownership.release()
        desk.database.query("UPDATE shoal SET version = version + 1")
        before = everything(desk.database)
        if desk.database.shared:
            Desk(str(tmp_path / "usual.db")).store.close()
            commands += [["store", "restore", "usual.db", location]]
        else:
            move = ["store", "move", "--state", tmp_path]
            unused = "postgresql://127.0.0.1:9/unused"
            commands += [["store", "restore", location, unused], [*move, unused]]
        for command in commands:
            done = cli(*command, cwd=tmp_path, env={"SHOAL_STORE": location})
            assert done.returncode == 1 and "newer Shoal" in done.stderr, (command, done.stderr)
            assert "Traceback" not in done.stderr
        assert everything(desk.database) == before


def test_a_database_with_other_tables_is_refused(location):
    with closing(open_database(location)) as database:
        database.query("CREATE TABLE orders (id BIGINT)")
    with pytest.raises(ShoalError, match="not a Shoal store"):
        open_database(location)


def test_a_refused_file_keeps_its_bytes(tmp_path):
    newer, text = tmp_path / "newer.db", tmp_path / "notes.txt"
    with closing(sqlite3.connect(newer)) as connection:
        connection.executescript("CREATE TABLE shoal (version); INSERT INTO shoal VALUES (99)")
    text.write_text("Not a database.\n" * 100)
    for file, complaint in ((newer, "newer Shoal"), (text, "not a Shoal store")):
        content = file.read_bytes()
        with pytest.raises(ShoalError, match=complaint):
            open_database(str(file))
        assert file.read_bytes() == content
