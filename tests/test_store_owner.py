"""One owner for a store, and what is particular to PostgreSQL."""

import traceback
from contextlib import closing

import psycopg
import pytest

from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import ShoalError
from shoal.actors.supervisor import ownership
from shoal.actors.supervisor.database import StoreDown, open_database
from shoal.actors.supervisor.ownership import Ownership, Superseded, check_vacant
from shoal.actors.supervisor.store import claim_store
from tests.postgres import PASSWORD
from tests.stores import Desk


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(ownership, "SILENT_BEATS", 1)


def fall_silent(desk):
    """As when its machine is cut off: no more beats, and no goodbye."""
    desk.store.ownership.release()
    if desk.database.shared:
        desk.database.query("UPDATE tenures SET beats = 1")


def test_a_superseded_start_never_writes_again(location, short_lease):
    with Desk(location, "first") as first:
        fall_silent(first)
        with Desk(location, "second") as second:
            with pytest.raises(Superseded):
                first.start("lost")
            with pytest.raises(Superseded):
                first.load()
            second.start("kept")
            assert second.ids() == ["kept"]
    with pytest.raises(Superseded):
        claim_store(location, "depot", "first")  # its actor restarts, and the store is vacant


def test_a_restarted_supervisor_shuts_out_its_earlier_process(location):
    with Desk(location, "same") as earlier, Desk(location, "same") as later:
        with pytest.raises(Superseded):
            earlier.start("lost")
        later.start("kept")


def test_an_owner_that_returns_takes_its_store_back_from_a_command(location, short_lease):
    with Desk(location) as server, closing(open_database(location)) as database:
        fall_silent(server)
        command = Ownership(database)
        command.visit("depot")
        command.resume()
        with pytest.raises(StoreDown, match="Another process has changed"):
            server.start("stale")
        server.load()
        server.start("fresh")
        assert server.ids() == ["fresh"]
        with pytest.raises(StoreDown), command.writing():
            pass


@pytest.mark.full
def test_a_live_server_keeps_its_store(postgres_url):
    with Desk(postgres_url) as server:
        with pytest.raises(ShoalError, match="is being served from"):
            Desk(postgres_url)
        server.start("kept")


@pytest.mark.full
def test_a_silent_owners_open_transaction_does_not_block_its_successor(postgres_url, short_lease):
    with Desk(postgres_url) as old:
        fall_silent(old)
        with pytest.raises(StoreDown), old.store.ownership.writing():
            old.database.query("INSERT INTO records VALUES ('notes', 'a', 1, '1', 0)")
            new = Desk(postgres_url)
        with new:
            assert new.ask(q.GetRecords("notes")) == []
            assert new.ask(q.PutRecord("notes", "a", 2)) == 1


@pytest.mark.full
def test_two_teams_need_a_schema_each(postgres_url):
    with Desk(postgres_url) as desk:
        desk.start("ours")
        with pytest.raises(ShoalError, match="belongs to the team 'depot', not 'shop'"):
            check_vacant(postgres_url, "shop")
        with psycopg.connect(postgres_url) as connection:
            connection.execute("CREATE SCHEMA shop")
        with closing(
            claim_store(f"{postgres_url}?options=-csearch_path%3Dshop", "shop", "a")
        ) as it:
            assert it.load_live() == []
        desk.finish("ours")


@pytest.mark.full
def test_no_connection_stays_with_a_server_that_only_reads(postgres, postgres_url, monkeypatch):
    monkeypatch.setattr("shoal.actors.supervisor.postgres.RECONNECT_AFTER_S", 0)

    def set_read_only(value):
        with psycopg.connect(postgres.url(), autocommit=True) as connection:
            name = postgres_url.rpartition("/")[2]
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")

    with Desk(postgres_url) as desk:
        set_read_only("on")
        desk.database.close()  # as at a failover
        with pytest.raises(StoreDown, match="read-only"):
            desk.load()
        set_read_only("off")
        desk.load()
        desk.start("kept")


@pytest.mark.full
def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    with pytest.raises(ShoalError, match="must be in UTF8, not LATIN1"):
        open_database(postgres.new_database("TEMPLATE template0 ENCODING LATIN1"))


@pytest.mark.full
@pytest.mark.parametrize(
    "url",
    [
        "postgresql://shoal:{secret}x@127.0.0.1:{port}/postgres",
        "postgresql://shoal:{secret}@127.0.0.1:{port}/missing",
        "postgresql://shoal:a@{secret}@127.0.0.1:{port}/postgres",
        "postgresql://shoal:1/{secret}@127.0.0.1:{port}/postgres",
        "postgresql://shoal:{secret}%zz@127.0.0.1:{port}/postgres",
        "postgresql://shoal:{secret}@127.0.0.1:{port}/postgres?colour=red",
        "postgresql://127.0.0.1:{port}/postgres?user=shoal&password={secret}x",
        "postgresql+psycopg://shoal:{secret}@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 port={port} password={secret}",
    ],
)
def test_no_error_shows_the_password(postgres, url):
    with pytest.raises(ShoalError) as caught:
        open_database(url.format(secret=PASSWORD, port=postgres.port))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
