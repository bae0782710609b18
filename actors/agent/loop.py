"""Model agents: ask the model, run the tools that it calls, and repeat until it answers."""

import asyncio
import json
from collections import Counter

from shoal.actors.agent.builtins import built_in_tools
from shoal.actors.agent.builtins.skills import skill_lines
from shoal.actors.agent.consult import consult, most_tokens
from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Toolbox, Toolset
from shoal.actors.spec.chat import Image, Message, Prompt, Reply, ToolCall, ToolResult, UserMessage
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json, as_text, plain
from shoal.actors.spec.work import Envelope

WARN_AFTER_REPEATS = 3
STOP_AFTER_REPEATS = 6


class ModelAgent:
    strict = False

    def __init__(self, kit: Kit) -> None:
        agent = kit.agent
        self._toolbox = Toolbox(kit, built_in_tools(kit))
        parts = [agent.instructions or agent.description, skill_lines(kit)]
        self._system = "\n\n".join(filter(None, parts))

    async def __call__(self, run: Run) -> Json:
        messages: list[Message] = [UserMessage(briefing(run.envelope))]
        repeats: Counter[tuple[str, str, int]] = Counter()
        counted = None
        toolset = await self._toolbox.toolset(run)
        for turn in range(run.kit.agent.max_turns):
            prompt = Prompt(self._system, messages, toolset.specs)
            reply = await consult(run, f"t{turn}", prompt, counted)
            if not reply.calls:
                return _answer(reply)
            results = await _run_calls(run, toolset, f"t{turn}", reply)
            added: list[Message] = [reply, *results, *_warnings(repeats, reply.calls, results)]
            messages += added
            counted = (
                reply.usage.input_tokens + sum(map(most_tokens, added)) if reply.usage else None
            )
        raise ShoalError(f"No answer within max_turns ({run.kit.agent.max_turns}).", Cause.REFUSED)


def briefing(envelope: Envelope) -> str:
    parts = [envelope.text]
    if envelope.input is not None:
        parts.append(f"Input: {as_text(envelope.input)}")
    if envelope.item is not None:
        parts.append(f"Item: {as_text(envelope.item)}")
    parts += [f"Result of {name}:\n{as_text(output)}" for name, output in envelope.needs.items()]
    return "\n\n".join(filter(None, parts)) or "Begin."


def _answer(reply: Reply) -> str:
    if reply.stop == "length":
        raise ShoalError("The model's answer was cut off; raise the model's max_tokens.")
    if reply.stop == "refusal":
        raise ShoalError(f"The model refused: {reply.text}", Cause.REFUSED)
    return reply.text


async def _run_calls(run: Run, toolset: Toolset, turn: str, reply: Reply) -> list[ToolResult]:
    if reply.stop != "done":
        cut = "Your reply was cut off, so this call was not made. Try a shorter one."
        return [ToolResult(call.id, cut, is_error=True) for call in reply.calls]
    calls = [_run_call(run, toolset, f"{turn}.{i}", call) for i, call in enumerate(reply.calls)]
    return [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)


async def _run_call(run: Run, toolset: Toolset, key: str, call: ToolCall) -> ToolResult:
    try:
        if (tool := toolset.shown.get(call.name)) is None:
            raise ShoalError(f"There is no tool {call.name}. Use: {', '.join(toolset.shown)}.")
        value = await tool.use(run, key, _arguments(call))
    except ShoalError as error:
        return ToolResult(call.id, str(error), is_error=True)
    if isinstance(value, dict) and value.keys() == {"text", "images"}:
        images = [Image(**image) for image in value["images"]]
        return ToolResult(call.id, as_text(value["text"] or ""), images=images)
    return ToolResult(call.id, as_text(value))


def _arguments(call: ToolCall) -> dict[str, Json]:
    try:
        arguments = plain(json.loads(call.arguments or "{}"))
    except (ValueError, RecursionError) as error:
        raise ShoalError(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise ShoalError("The arguments must be a JSON object.")
    return arguments


def _warnings(
    repeats: Counter[tuple[str, str, int]], calls: list[ToolCall], results: list[ToolResult]
) -> list[UserMessage]:
    """Warns, then stops, an agent that keeps making one call and getting one result."""
    warnings = []
    for seen in {(c.name, c.arguments, hash(r.text)) for c, r in zip(calls, results, strict=True)}:
        repeats[seen] += 1
        what = f"called {seen[0]} {repeats[seen]} times with the same arguments and result"
        if repeats[seen] >= STOP_AFTER_REPEATS:
            raise ShoalError(f"Stopped in a loop: it {what}.", Cause.REFUSED)
        if repeats[seen] >= WARN_AFTER_REPEATS:
            warnings.append(UserMessage(f"You have {what}. Do something else, or answer."))
    return sorted(warnings, key=lambda warning: warning.text)
