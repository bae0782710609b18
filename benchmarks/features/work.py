"""Each feature's work: `count` units of it through a door, verified."""

import asyncio
import uuid

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.doors import Door, each
from benchmarks.measure import verify
from tests.harness import until
from tests.receivers import Receiver

KB = 1000


def _text(size: int, number: int = 0) -> str:
    """Unlike any other, so that the store cannot keep one copy for several."""
    line = f"{number} {uuid.uuid4().hex} is one line of a payload.\n"
    return (line * (size // len(line) + 1))[: size - 1] + "."


async def small_payloads(door: Door, count: int) -> None:
    texts = [_text(KB, number) for number in range(count)]
    verify(await door.run_all("echo", texts), texts)


async def large_payload(door: Door, count: int) -> None:
    texts = [_text(count * KB)]
    verify(await door.run_all("echo", texts), texts)


async def open_streams(door: Door, count: int) -> None:
    """No job ends before every stream is open: they all wait for one more, which comes then."""
    place, opened = uuid.uuid4().hex, asyncio.Semaphore(0)
    text = f"meet {place} {count + 1}"
    async with asyncio.TaskGroup() as group:
        streams = [
            group.create_task(door.follow("worker", text, opened.release)) for _ in range(count)
        ]
        for _ in streams:
            await opened.acquire()
        await door.cluster.client.submit(text, to="worker")
    verify([it.result() for it in streams], [place] * count)


async def long_stream(door: Door, count: int) -> None:
    verify(await door.follow("worker", f"call agent together {count} 200", lambda: 0), str(count))


async def calls(kind: str, manner: str, door: Door, count: int) -> None:
    verify(await door.run_all("worker", [f"call {kind} {manner} {count} 200"]), [str(count)])


async def jobs_that_call(kind: str, door: Door, count: int) -> None:
    verify(await door.run_all("worker", [f"call {kind} singly 1 200"] * count), ["1"] * count)


async def large_call(kind: str, door: Door, count: int) -> None:
    verify(await door.run_all("worker", [f"call {kind} singly 1 {count * KB}"]), ["1"])


async def approved_jobs(door: Door, count: int) -> None:
    async def waiting_job():
        job = await door.cluster.client.submit("call approval singly 1 200", to="worker")
        verify([it.kind for it in (await job.wait()).questions], ["approval"])
        return job

    jobs = await asyncio.gather(*(waiting_job() for _ in range(count)))
    await each(door.approve, (job.id for job in jobs))
    verify(await asyncio.gather(*(job.result() for job in jobs)), ["1"] * count)


async def approvals(manner: str, door: Door, count: int) -> None:
    job = await door.cluster.client.submit(f"call approval {manner} {count} 200", to="worker")
    approved = 0
    while not (status := await job.wait()).state.finished:
        await each(lambda question: job.approve(question=question.id), status.questions)
        approved += len(status.questions)
    verify((status.output, approved), (str(count), count))


async def small_files(door: Door, count: int) -> None:
    await _copy(door, [_text(KB, number) for number in range(count)])


async def large_file(door: Door, count: int) -> None:
    await _copy(door, [_text(count * KB)])


async def _copy(door: Door, texts: list[str]) -> None:
    files = {f"in/{number}.txt": text.encode() for number, text in enumerate(texts)}
    copies = {f"copy/{path}": content for path, content in files.items()}
    verify(await door.copy("worker", "copy", files), copies)


async def traced(receiver: Receiver, work, spans, door: Door, count: int) -> None:
    """Lasts until the receiver has all of the work's `spans(count)`."""
    arrived = 0

    def all_arrived() -> bool:
        nonlocal arrived
        while receiver.bodies:
            request = ExportTraceServiceRequest.FromString(receiver.bodies.pop())
            arrived += sum(
                len(it.spans) for group in request.resource_spans for it in group.scope_spans
            )
        return arrived >= spans(count)

    await work(door, count)
    await until(all_arrived)
    verify(arrived, spans(count))
