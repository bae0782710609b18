"""The supervisor's end of its links, when the store fails or a message is malformed."""

import asyncio
import contextlib

import pytest

from shoal.actors.spec import messages as m
from shoal.actors.spec import queries as q
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.link import Link
from shoal.actors.spec.stats import GetStats
from shoal.actors.spec.work import JobState, Outcome
from shoal.actors.supervisor.database import open_database
from shoal.actors.supervisor.store import Store
from shoal.actors.supervisor.switchboard import TICK_S, Switchboard
from tests.harness import until
from tests.stores import TEAM, Desk, submission


class Office:
    """A switchboard with a caller's link and a worker's."""

    def __init__(self, location):
        self.database = open_database(location)
        self.store = Store(self.database)
        self.board = Switchboard(TEAM, self.store)
        self.caller, self.worker = (Link(it, self.board.exchange) for it in ("caller", "worker"))
        self.leases = {}

    @contextlib.asynccontextmanager
    async def open(self, *, served=True):
        work = [self.caller.run(lambda _: None, list)]
        if served:
            self.store.claim(TEAM.name)
            work += [self.worker.run(self._receive, self._greet), self._keep_time()]
        else:
            self.store.ownership.visit(TEAM.name)
        tasks = [asyncio.create_task(it) for it in work]
        try:
            yield self
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self.store.close()

    async def start(self, id):
        await self.caller.ask(submission(id))
        return await until(lambda: self.leases.get(id))

    async def ending(self, id):
        async def status_if_over():
            with contextlib.suppress(ShoalError):
                status = await self.caller.ask(q.GetStatus(id, None))
                return status if status.state.finished else None

        return await until(status_if_over)

    def _receive(self, message):
        if isinstance(message, m.Assign):
            self.leases[message.lease[0]] = message.lease

    def _greet(self, unsent):
        reports = [it for it in unsent if not isinstance(it, m.Hello)]
        return [m.Hello("clerk", 10, list(self.leases.values())), *reports]

    async def _keep_time(self):
        while True:
            await asyncio.sleep(TICK_S)
            self.board.tick()
            self.board.hear("worker")


async def test_a_full_disk_refuses_writes_answers_reads_and_loses_nothing(tmp_path, caplog):
    async with Office(str(tmp_path / "shoal.db")).open() as office:
        lease = await office.start("early")
        statements = []
        office.database._connection.set_trace_callback(statements.append)
        office.database.query("PRAGMA max_page_count = 1")  # no more than it has
        office.worker.send(m.Finish(lease, Outcome("x" * 50_000)))
        for number in range(20):
            with pytest.raises(ShoalError, match="disk is full") as refusal:
                await office.caller.ask(submission(f"late-{number}", text="x" * 50_000))
            assert refusal.value.cause is Cause.UNAVAILABLE
        assert (await office.caller.ask(q.GetStatus("early", None))).state is JobState.WORKING
        assert [job.id for job in (await office.caller.ask(q.ListJobs())).jobs] == ["early"]
        assert statements.count("BEGIN IMMEDIATE") < 20
        office.database.query("PRAGMA max_page_count = 1000000")
        assert (await office.ending("early")).output == "x" * 50_000
    assert [record.levelname for record in caplog.records] == ["ERROR"]


async def test_a_malformed_message_fails_alone(location):
    async with Office(location).open() as office:
        bad, good = await office.start("bad"), await office.start("good")
        for message in ("junk", m.End(bad, "key", None), m.Finish(bad, Outcome(object()))):
            office.worker.send(message)
        office.worker.send(m.Finish(good, Outcome("fine")))
        queries = [submission("odd", text="\ud800"), q.ListJobs(before=[]), submission("plain")]
        odd, listing, plain = await asyncio.gather(
            *map(office.caller.ask, queries), return_exceptions=True
        )
        assert (odd.cause, plain.id) == (Cause.INVALID, "plain")
        assert isinstance(listing, ShoalError)
        assert (await office.ending("good")).output == "fine"
        assert "could not handle" in (await office.ending("bad")).error.message


async def test_a_superseded_supervisor_stops_for_good(location):
    async with Office(location).open() as office:
        await office.start("first")
        office.store.ownership.release()
        with Desk(location) as successor:
            for id in ("second", "third"):
                with pytest.raises(ShoalError, match="taken over"):
                    await office.caller.ask(submission(id))
            assert office.board.superseded
            assert successor.ids() == ["first"]


async def test_a_command_reads_without_disturbing_the_server(location):
    with Desk(location) as server:
        server.start("open")
        server.call("open", "orders.list", outcome=Outcome(1))
        before = server.ask(q.GetStatus("open", None))
        async with Office(location).open(served=False) as command:
            assert await command.caller.ask(q.GetStatus("open", None)) == before
            assert len((await command.caller.ask(q.ListCalls())).calls) == 1
            await command.caller.ask(GetStats())
        server.finish("open")
        server.start("unwanted")
    async with Office(location).open(served=False) as command:
        assert (await command.caller.ask(q.Cancel("unwanted", None))).state is JobState.CANCELED


@pytest.mark.full
async def test_a_command_cannot_write_past_a_live_server(postgres_url):
    with Desk(postgres_url) as server:
        server.start("open")
        async with Office(postgres_url).open(served=False) as command:
            with pytest.raises(ShoalError, match="is being served from"):
                await command.caller.ask(q.Cancel("open", None))
        server.finish("open")


@pytest.mark.full
async def test_a_database_crash_is_ridden_out(postgres, postgres_url):
    async with Office(postgres_url).open() as office:
        lease = await office.start("early")
        postgres.crash()
        try:
            office.worker.send(m.Finish(lease, Outcome("kept")))
            with pytest.raises(ShoalError, match="cannot be used"):
                await office.caller.ask(submission("late"))
        finally:
            postgres.start()
        assert (await office.ending("early")).output == "kept"
        assert office.leases == {"early": lease}
