"""What a small model needs before it can plan: few agents to choose from, and lessons.

Shown thirty agents, it favours the first. It can name the trade that a request calls for, though,
and the matcher finds an agent from that far better than from the request alone.
"""

import json
from collections.abc import Mapping

from shoal.actors.agent.consult import consult
from shoal.actors.agent.matching import match
from shoal.actors.agent.run import Run
from shoal.actors.spec.chat import Message, Prompt, Reply, UserMessage
from shoal.actors.spec.outline import NOBODY, NOBODY_LINE

FEW = 5
MAX_TRADES = 3
MAX_REQUEST_CHARS = 1000
NAME_THE_TRADE = (
    "You name the specialist who should handle a request, and their job, in one short English line."
    " Add a line only for a second, separate request. You never answer the request."
)
CHECK_THE_FIT = (
    "You check whether a request is part of a job. Say what the sender needs, then yes or no."
)


def _lessons(answers: Mapping[str, str]) -> list[Message]:
    return [it for asked, answer in answers.items() for it in (UserMessage(asked), Reply(answer))]


def _plan(need: str, *steps: tuple[str, str, str, list[str]]) -> str:
    fields = ("agent", "task", "name", "needs")
    listed = [dict(zip(fields, step, strict=True)) for step in steps]
    return json.dumps({"need": need, "steps": listed})


def _match(job: str, request: str) -> str:
    return f"Job: {job}\nRequest: {request[:MAX_REQUEST_CHARS]}"


_BRAKES = "My brakes squeak and I'm worried. What now?"
_TULIPS = "Buy some tulips and have them sent to my office."
_AGENTS = (
    "Agents:\n- florist: Sells flowers and knows their prices.\n- courier: Delivers packages.\n"
    f"- garage: Repairs cars.\n{NOBODY_LINE}"
)
TRADE_LESSONS = _lessons(
    {
        _BRAKES: "Car mechanic: inspects and repairs vehicles.",
        "今晚六点还有两个人的位子吗？": "Restaurant host: takes table reservations.",
        _TULIPS: "Florist: sells flowers.\nCourier: delivers packages.",
        "Is it too late to prune my roses?": "Gardener: advises on caring for plants.",
    }
)
PLAN_LESSONS = _lessons(
    {
        f"{_AGENTS}\n\nRequest: {_BRAKES}": _plan(
            "a repair of their car", ("garage", "Check the brakes.", "check", [])
        ),
        "Request: How tall is Mount Fuji?": _plan(
            "a fact of geography", (NOBODY, "Answer.", "answer", [])
        ),
        f"Request: {_TULIPS}": _plan(
            "flowers, and then a delivery",
            ("florist", "Sell tulips.", "buy", []),
            ("courier", "Deliver the tulips.", "send", ["buy"]),
        ),
    }
)
FIT_LESSONS = _lessons(
    {
        _match(
            "Repairs cars.", _BRAKES
        ): "They need their car's brakes fixed. Part of the job: yes",
        _match("Repairs cars.", "Who won the last Grand Prix?"): (
            "They want a fact about sport. Part of the job: no"
        ),
        _match("Sells flowers and knows their prices.", "妈妈明天过生日，想送她一束"): (
            "They want to buy a bouquet. Part of the job: yes"
        ),
        _match("Delivers packages.", "How do I get fit for a marathon?"): (
            "They want advice on exercise. Part of the job: no"
        ),
    }
)


async def fits(run: Run, key: str, description: str, request: str) -> bool:
    """Given a list, it picks someone for nearly anything. Asked about one, it can say no."""
    prompt = Prompt(CHECK_THE_FIT, [*FIT_LESSONS, UserMessage(_match(description, request))])
    return (await consult(run, f"fit{key}", prompt)).text.lower().rstrip(". \n").endswith("yes")


async def narrow(
    run: Run, key: str, descriptions: Mapping[str, str], request: str
) -> tuple[list[str], bool]:
    """The few agents worth showing, and whether one of them is to do it all.

    NOBODY is among them unless one of them surely fits.
    """
    if len(descriptions) <= FEW:
        return [*descriptions, NOBODY], False
    prompt = Prompt(NAME_THE_TRADE, [*TRADE_LESSONS, UserMessage(request[:MAX_REQUEST_CHARS])])
    trades = (await consult(run, f"trade{key}", prompt)).text.strip().splitlines()[:MAX_TRADES]

    async def contenders() -> list[str]:
        names = await match(run.kit.team, descriptions, lambda it: it.contenders(request, trades))
        return [it or NOBODY for place, it in enumerate(names) if place < FEW or it is None]

    return list(await run.look_up(f"contenders{key}", contenders)), len(trades) == 1
