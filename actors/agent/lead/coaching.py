"""What a small model needs before it can plan: few agents to choose from, and lessons.

Shown thirty agents, it favours the first. It can name the trade that a request calls for, though,
and the matcher finds an agent from that far better than from the request alone. Given a list, it
picks someone for nearly anything; asked about one agent, it can say no.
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
CHECK_THE_FIT = "You check whether a request is part of a job. Answer yes or no."
NO_TRADE = "Nobody:"


def _lessons(answers: Mapping[str, str]) -> list[Message]:
    return [it for asked, answer in answers.items() for it in (UserMessage(asked), Reply(answer))]


def _plan(need: str, *steps: tuple[str, str, str, list[str]]) -> str:
    fields = ("agent", "task", "name", "needs")
    listed = [dict(zip(fields, step, strict=True)) for step in steps]
    return json.dumps({"need": need, "steps": listed})


def _fit_question(request: str, trade: str, job: str) -> str:
    return (
        f"Request: {request}\nIt calls for: {trade}\nOur worker's job: {job}\n"
        "Is the request part of our worker's job?"
    )


_BRAKES = "My brakes squeak and I'm worried. What now?"
_TULIPS = "Buy some tulips and have them sent to my office."
_VAGUE = "It's broken again, please sort it out."
_MECHANIC = "Car mechanic: inspects and repairs vehicles."
_AGENTS = (
    "Agents:\n- florist: Sells flowers and knows their prices.\n- courier: Delivers packages.\n"
    f"- garage: Repairs cars.\n{NOBODY_LINE}"
)
TRADE_LESSONS = _lessons(
    {
        _BRAKES: _MECHANIC,
        "你好呀，最近怎么样？": f"{NO_TRADE} it asks for no work.",
        "今晚六点还有两个人的位子吗？": "Restaurant host: takes table reservations.",
        _TULIPS: "Florist: sells flowers.\nCourier: delivers packages.",
        _VAGUE: f"{NO_TRADE} it does not say what it is about.",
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
_FITS = [
    (_BRAKES, _MECHANIC, "Repairs cars.", "yes"),
    (
        "Who won the last Grand Prix?",
        "Sports reporter: covers motor racing.",
        "Repairs cars.",
        "no",
    ),
    ("妈妈明天过生日，想送她一束", "Gift adviser: suggests presents.", "Sells flowers.", "yes"),
    (
        "My wife's contractions have started!",
        "Midwife: delivers babies.",
        "Delivers packages.",
        "no",
    ),
    (_VAGUE, "Technician: repairs things.", "Repairs cars.", "no"),
    (
        "My test is next week and I can't park.",
        "Examiner: tests people.",
        "Teaches driving.",
        "yes",
    ),
    ("牙齿发黄怎么办？", "Dentist: cleans and treats teeth.", "Cleans hotel rooms.", "no"),
]
FIT_LESSONS = _lessons({_fit_question(*case[:3]): case[3] for case in _FITS})


async def narrow(
    run: Run, key: str, descriptions: Mapping[str, str], request: str
) -> tuple[list[str], bool]:
    """The few agents worth showing, and whether one of them is to do it all."""
    if len(descriptions) <= FEW:
        return [*descriptions, NOBODY], False
    brief = request[:MAX_REQUEST_CHARS]
    prompt = Prompt(NAME_THE_TRADE, [*TRADE_LESSONS, UserMessage(brief)])
    said = (await consult(run, f"trade{key}", prompt)).text.strip().splitlines()[:MAX_TRADES]
    if not (trades := [line for line in said if line and not line.startswith(NO_TRADE)]):
        return [], False

    async def contenders() -> list[str]:
        names = await match(run.kit.team, descriptions, lambda it: it.contenders(request, trades))
        return names[:FEW]

    async def fits(name: str) -> bool:
        question = _fit_question(brief, " ".join(trades), descriptions[name])
        prompt = Prompt(CHECK_THE_FIT, [*FIT_LESSONS, UserMessage(question)])
        verdict = await consult(run, f"fit{key}#{name}", prompt)
        return verdict.text.lstrip().lower().startswith("yes")

    names = [it for it in await run.look_up(f"contenders{key}", contenders) if it in descriptions]
    if len(trades) == 1:
        return [name for name in names if await fits(name)], True
    # An agent that is needed for one part may get a no for the whole, so one yes admits them all.
    for name in names:
        if await fits(name):
            return names, False
    return [], False
