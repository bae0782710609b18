"""`shoal run` of a one-step job from nothing, against bare Ray and Serve. Both include the exit."""

import shutil
from functools import partial

from benchmarks.measure import SHOAL, Row, Target, seconds, verify
from benchmarks.stage import TEAM, Stage, command

BARE = "ray.init and serve.run"
START = Row("A cold one-step job", "s", [Target(1 / 1.3, (BARE,))])
ROWS = [START]


async def alone(stage: Stage) -> None:
    (folder := stage.scratch / "cold").mkdir()
    shutil.copy(TEAM / "steps.py", folder)
    (folder / "team.yaml").write_text("agents: {step: {description: Echoes., run: 'steps:step'}}")
    commands = {SHOAL: ["shoal", "run", folder, "hello"], BARE: [__name__]}
    for _ in range(stage.size.peer_repeats):  # in turns, so that a drift touches both
        for name, arguments in commands.items():
            took = await seconds(partial(_says_hello, arguments), 1)
            START.samples.setdefault(name, []).extend(took)
        shutil.rmtree(folder / ".shoal")


async def _says_hello(arguments: list) -> None:
    verify((await command(*arguments)).split()[-1:], ["hello"])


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
