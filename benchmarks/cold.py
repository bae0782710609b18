"""`shoal run` of a one-step job from nothing, against bare Ray and Serve. Both include the exit."""

import asyncio
import subprocess
import sys

from benchmarks.measure import SHOAL, Row, Target, seconds, verify
from benchmarks.stage import TEAM, Stage

BARE = "ray.init and serve.run"
START = Row("A cold one-step job", "s", [Target(1 / 1.3, (BARE,))])
ROWS = [START]


async def alone(stage: Stage) -> None:
    (folder := stage.scratch / "cold").mkdir()
    (folder / "steps.py").write_bytes((TEAM / "steps.py").read_bytes())
    (folder / "team.yaml").write_text("agents: {step: {description: Echoes., run: 'steps:step'}}")
    commands = {SHOAL: ["shoal", "run", folder, "hello"], BARE: [__name__]}
    for name, command in commands.items():

        async def work(command=command):
            arguments = [sys.executable, "-m", *command]
            done = await asyncio.to_thread(
                subprocess.run, arguments, capture_output=True, text=True
            )
            verify(done.stdout.split()[-1:], ["hello"])

        START.samples[name] = await seconds(work, stage.size.peer_repeats)


def bare() -> None:
    from shoal.serve.embedded_ray import embedded_ray  # so that it too contacts nothing
    from tests.harness import free_port

    with embedded_ray():
        from ray import serve

        serve.start(http_options={"host": "127.0.0.1", "port": free_port()})
        print(serve.run(serve.deployment(_echo).bind()).remote("hello").result())


def _echo(text):
    return text


if __name__ == "__main__":
    bare()
