"""Asking a model through the journal: reserved first, with fallbacks."""

from functools import partial

from pydantic import TypeAdapter
from pydantic_core import to_json

from shoal.actors.agent.journal import Performance
from shoal.actors.agent.run import Run
from shoal.actors.spec.chat import Message, Prompt, Reply, ToolResult, Usage
from shoal.actors.spec.failure import INFRASTRUCTURE, ShoalError
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Call

REPLY = TypeAdapter(Reply)

# No token is shorter than a byte, so bytes and these allowances bound a prompt from above.
MESSAGE_TOKENS = 16
TOOL_PREAMBLE_TOKENS = 600
IMAGE_TOKENS = 5000


def most_tokens(message: Message) -> int:
    size = MESSAGE_TOKENS + len(message.text.encode())
    if isinstance(message, ToolResult):
        return size + len(message.call_id) + IMAGE_TOKENS * len(message.images)
    if isinstance(message, Reply):
        return size + len(to_json([message.calls, message.reasoning]))
    return size


def most_prompt_tokens(prompt: Prompt) -> int:
    fixed = MESSAGE_TOKENS * 4 + len(to_json([prompt.system, prompt.tools, prompt.schema]))
    preamble = TOOL_PREAMBLE_TOKENS if prompt.tools else 0
    return fixed + preamble + sum(map(most_tokens, prompt.messages))


async def consult(run: Run, key: str, prompt: Prompt, counted: int | None = None) -> Reply:
    """`counted` is a tighter bound on the prompt, known from what the first model has counted."""
    team = run.kit.team
    *earlier, last = team.models_of(run.kit.agent)
    for name in earlier:
        try:
            return await _ask(run, f"{key}@{name}", name, prompt, counted)
        except ShoalError as error:
            if error.cause not in INFRASTRUCTURE:
                raise
            counted = None
    return await _ask(run, f"{key}@{last}", last, prompt, counted)


async def _ask(run: Run, key: str, name: str, prompt: Prompt, counted: int | None) -> Reply:
    kit, reserve = run.kit, None
    spec, hooks = kit.team.models[name], kit.agent.hooks
    if not run.journal.recorded(key):
        if hooks.before_model:
            prompt, counted = await kit.hook(hooks.before_model, prompt), None
        reserve = spec.priced(Usage(counted or most_prompt_tokens(prompt), spec.reply_tokens))

    async def perform(performance: Performance) -> Json:
        on_delta = partial(run.journal.note, "delta") if performance.watched else None
        reply = await kit.model(name).complete(prompt, on_delta)
        performance.usage = reply.usage and spec.priced(reply.usage)
        if hooks.after_model:
            reply = await kit.hook(hooks.after_model, prompt, reply)
        return REPLY.dump_python(reply, exclude_none=True)

    call = Call(key, "model", name, reserve=reserve)
    return REPLY.validate_python(await run.journal.call(call, None, perform))
