"""Model agents: ask the model, run the tools that it calls, and repeat until it answers."""

import asyncio
import json
import re
from collections import Counter
from dataclasses import replace

from shoal.actors.agent.builtins import built_in_tools
from shoal.actors.agent.builtins.files import grep, read
from shoal.actors.agent.context import Conversation
from shoal.actors.agent.run import Draft, Kit, Run
from shoal.actors.agent.skills.tools import SkillOffer
from shoal.actors.agent.toolbox import FIND, Toolbox
from shoal.actors.agent.tools import Pictured, Tool, Toolset
from shoal.actors.spec.chat import Image, Reply, ToolCall, ToolResult, UserMessage
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json, as_text, plain
from shoal.actors.spec.work import Envelope

WARN_AFTER_REPEATS = 3
STOP_AFTER_REPEATS = 6
RECENT_TURNS = 20
"""Repeats further apart than this are not a loop."""


class ModelAgent:
    strict = False

    def __init__(self, kit: Kit) -> None:
        self.toolbox = Toolbox(kit, built_in_tools(kit))
        self.skills = SkillOffer(kit)
        self.role = kit.agent.instructions or kit.agent.description

    def begin(self, run: Run) -> Draft:
        return _Loop(self, run).draft


class _Loop:
    def __init__(self, agent: ModelAgent, run: Run) -> None:
        self._agent = agent
        self._run = run
        self._turn = 0
        self._amendments_told = 0
        self._was_silent = False
        self._repeats: Counter[tuple[str, str, int]] = Counter()
        self._last_seen: dict[tuple[str, str, int], int] = {}
        self._talk: Conversation
        self._toolset: Toolset
        self._skill_tools: list[Tool]
        self._listed: Toolset | None = None
        self._found: dict[str, None] = {}

    async def draft(self, feedback: str | None) -> Json:
        run = self._run
        if feedback is None:
            opening = briefing(run.envelope, await run.history())
            skill_lines, self._skill_tools = await self._agent.skills.current()
            system = "\n\n".join(filter(None, (self._agent.role, skill_lines)))
            self._talk = Conversation(run, system, opening)
            await self._take_up_tools()
        else:
            self._talk.add(UserMessage(feedback))
        await self._tell_amendments()
        while self._turn < run.kit.agent.max_turns:
            if run.parked and read.NAME not in self._toolset.granted:
                self._toolset = self._toolset.plus(read.tool(run.kit), grep.tool(run.kit))
            key, self._turn = f"t{self._turn}", self._turn + 1
            reply = await self._talk.reply(key, self._toolset, run.envelope.output)
            if reply.calls:
                await self._run_calls(key, reply)
            if await self._tell_amendments() or reply.calls:
                continue
            if reply.text.strip() or reply.stop != "done" or self._was_silent:
                return parse_answer(reply, as_json=run.envelope.output is not None)
            self._was_silent = True
            self._talk.add(UserMessage("Your reply was empty. Give your answer."))
        raise ShoalError(f"No answer within max_turns ({run.kit.agent.max_turns}).", Cause.REFUSED)

    async def _take_up_tools(self) -> None:
        if (listed := await self._agent.toolbox.toolset(self._run)) is not self._listed:
            may_change = not self._run.envelope.read_only
            more = [tool for tool in self._skill_tools if tool.read_only or may_change]
            self._listed, self._toolset = listed, listed.plus(*more) if more else listed

    async def _tell_amendments(self) -> bool:
        """Passes on the requirements that changed since the last turn, if there are any."""
        run, key = self._run, f"amendments#{self._turn}"
        if len(run.envelope.amendments) == self._amendments_told:
            return False
        if not run.journal.recorded(key) and run.journal.knows(f"t{self._turn}@"):
            return False  # replaying a turn that was taken before they came
        amendments = await run.amendments(key)
        for number in range(self._amendments_told, len(amendments)):
            text = f"The requirement has changed: {amendments[number]}"
            self._talk.add(UserMessage(text))
            self._talk.keep(f"amendment {number}", text)
        self._amendments_told = len(amendments)
        return True

    async def _run_calls(self, turn: str, reply: Reply) -> None:
        calls = [self._run_call(f"{turn}.{i}", call, reply) for i, call in enumerate(reply.calls)]
        results = [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)
        warnings = self._watch_for_loops(reply.calls, results)
        for index, result in enumerate(results):
            text = self._talk.fit_result(f"{turn}.{index}", result.text, len(results))
            self._talk.add(result if text is result.text else replace(result, text=text))
        self._talk.add(*warnings)
        if self._agent.toolbox.can_change:
            await self._take_up_tools()

    async def _run_call(self, key: str, call: ToolCall, reply: Reply) -> ToolResult:
        toolbox, toolset = self._agent.toolbox, self._toolset
        try:
            if reply.stop != "done":
                raise ShoalError("Your reply was cut off, so this call was not made.")
            arguments = _arguments(call)
            value = await toolbox.call_shown(self._run, key, toolset, call.name, arguments)
        except ShoalError as error:
            return ToolResult(call.id, str(error), is_error=True)
        if isinstance(value, Pictured):
            images = [Image(**image) for image in value["images"]]
            return ToolResult(call.id, as_text(value["text"] or ""), images=images)
        tool = toolset.shown.get(call.name)
        if tool and tool.name == FIND and isinstance(value, dict):
            self._keep_found(value)
        elif tool and tool.kept_by is not None:
            kept = self._talk.fit_result(key, as_text(value), len(reply.calls))
            self._talk.keep(f"{tool.name} {arguments.get(tool.kept_by)}", kept)
        return ToolResult(call.id, as_text(value))

    def _keep_found(self, tools: dict[str, Json]) -> None:
        """The latest finds outlive a summary whole, and earlier ones by name."""
        self._found |= dict.fromkeys(tools)
        kept = f"Tools found so far: {', '.join(self._found)}.\n{as_text(tools)}"
        self._talk.keep(FIND, self._talk.fit_result(FIND, kept, 1))

    def _watch_for_loops(
        self, calls: list[ToolCall], results: list[ToolResult]
    ) -> list[UserMessage]:
        """Warns, then stops, an agent that keeps making one call and getting one result."""
        warnings = []
        pairs = zip(calls, results, strict=True)
        for seen in dict.fromkeys((call.name, call.arguments, hash(it.text)) for call, it in pairs):
            if self._turn - self._last_seen.get(seen, 0) > RECENT_TURNS:
                self._repeats[seen] = 0
            self._repeats[seen] += 1
            self._last_seen[seen] = self._turn
            what = (
                f"called {seen[0]} {self._repeats[seen]} times with the same arguments and result"
            )
            if self._repeats[seen] >= STOP_AFTER_REPEATS:
                raise ShoalError(f"Stopped in a loop: it {what}.", Cause.REFUSED)
            if self._repeats[seen] >= WARN_AFTER_REPEATS:
                warnings.append(UserMessage(f"You have {what}. Do something else, or answer."))
        return warnings


def briefing(envelope: Envelope, history: list[dict[str, Json]]) -> str:
    parts = [
        f"Earlier request: {it['text']}\nIts answer: {as_text(it['output'])}" for it in history
    ]
    parts.append(envelope.text)
    if envelope.input is not None:
        parts.append(f"Input: {as_text(envelope.input)}")
    if envelope.item is not None and as_text(envelope.item) not in envelope.text:
        parts.append(f"Item: {as_text(envelope.item)}")
    quoted = envelope.step.quoted_needs if envelope.step else ()
    parts += [
        f"Result of {name}:\n{as_text(output)}"
        for name, output in envelope.needs.items()
        if name not in quoted
    ]
    if envelope.output:
        parts.append(f"Answer with only JSON that fits this schema: {as_text(envelope.output)}")
    return "\n\n".join(filter(None, parts)) or "Begin."


def parse_answer(reply: Reply, *, as_json: bool) -> Json:
    """Text that should be JSON and is not stays text, and the schema's check then says so."""
    if reply.stop == "length":
        raise ShoalError("The model's answer was cut off; raise the model's max_tokens.")
    if reply.stop == "refusal":
        raise ShoalError(f"The model refused: {reply.text}", Cause.REFUSED)
    if not as_json:
        return reply.text
    fenced = re.search(r"^```\w*\n(.*)^```", reply.text, re.DOTALL | re.MULTILINE)
    try:
        return plain(json.loads(fenced[1] if fenced else reply.text))
    except (ValueError, RecursionError, ShoalError):
        return reply.text


def _arguments(call: ToolCall) -> dict[str, Json]:
    try:
        arguments = plain(json.loads(call.arguments or "{}"))
    except (ValueError, RecursionError) as error:
        raise ShoalError(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise ShoalError("The arguments must be a JSON object.")
    return arguments
