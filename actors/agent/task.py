"""Python agents, and the `Task` that they are given."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, overload

from pydantic_core import to_jsonable_python

from shoal.actors.agent.builtins import built_in_tools
from shoal.actors.agent.builtins.ask import ask
from shoal.actors.agent.consult import consult
from shoal.actors.agent.delegation import delegate
from shoal.actors.agent.journal import Performance
from shoal.actors.agent.loop import parse_answer
from shoal.actors.agent.patterns.standards import DRAFTS
from shoal.actors.agent.run import Draft, Kit, Run
from shoal.actors.agent.toolbox import Toolbox
from shoal.actors.agent.tools import has_effect
from shoal.actors.spec.chat import Message, Prompt, Reply, UserMessage
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.schemas import schema_errors, schema_mistake
from shoal.actors.spec.values import Json, as_text, digest, plain
from shoal.actors.spec.work import Call

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_previous_call: ContextVar[str] = ContextVar("previous_call", default="")


@dataclass(frozen=True)
class TaskTool:
    """One of the agent's tools, in the terms that other frameworks ask for."""

    name: str
    description: str
    parameters: dict[str, Json]
    """A JSON Schema."""
    call: Callable[..., Awaitable[Json]]
    """Takes the arguments by keyword, and goes through the journal."""


class Task:
    """The function runs again from its top after a wait or a crash.

    Each method then returns what it returned before, so side effects belong inside them.
    """

    def __init__(self, run: Run, toolbox: Toolbox, feedback: str | None) -> None:
        self._run = run
        self._toolbox = toolbox
        self._made: Counter[str] | None = None
        self.job = run.job
        self.text = run.envelope.text
        self.caller = run.envelope.caller
        self.message_id = run.envelope.message_id
        self.feedback = feedback
        """Why the last output was sent back by a check or a review."""

    # Tasks that arrive together share these values, so each gets a copy when it looks.

    @cached_property
    def input(self) -> Json:
        return plain(self._run.envelope.input)

    @cached_property
    def needs(self) -> dict[str, Json]:
        return {name: plain(output) for name, output in self._run.envelope.needs.items()}

    @cached_property
    def item(self) -> Json:
        return plain(self._run.envelope.item)

    async def call(self, to: str, text: str = "", input: object = None) -> Json:
        """The output of one of this agent's `delegates`."""
        text, input = _text(text), plain(input)
        return await delegate(self._run, self._key(to, "agent", text, input), to, text, input)

    async def ask(self, question: str) -> Json:
        """A person's answer. The task holds no worker while it waits."""
        return await ask(self._run, self._key("a person", "ask", _text(question)), question)

    async def history(self) -> list[dict[str, Json]]:
        """The `text` and `output` of earlier jobs in the same conversation."""
        return await self._run.history()

    async def amendments(self) -> list[str]:
        """The changed requirements that the job has been sent so far."""
        return await self._run.amendments(self._key("amendments"))

    async def tool(self, name: str, /, **arguments: object) -> Json:
        """The result of one of this agent's `tools`."""
        given = plain(arguments)
        return await self._toolbox.call(self._run, self._key(name, "tool", given), name, given)

    async def tools(self) -> list[TaskTool]:
        """What a model agent with the same grants would be shown."""
        run, key = self._run, self._key("the tools")
        toolset = await self._toolbox.toolset(run)

        async def listing() -> Json:
            return toolset.specs

        async def call(name: str, /, **arguments: object) -> Json:
            given = plain(arguments)
            key = self._key(name, "shown tool", given)
            return await self._toolbox.call_shown(run, key, toolset, name, given)

        specs = await run.look_up(key, listing)
        return [TaskTool(**spec, call=partial(call, spec["name"])) for spec in specs]

    @overload
    async def model(self, prompt: str, *, system: str = "") -> str: ...

    @overload
    async def model(self, prompt: str, *, system: str = "", schema: dict[str, Json]) -> Json: ...

    async def model(
        self, prompt: str, *, system: str = "", schema: dict[str, Json] | None = None
    ) -> Json:
        """The reply of this agent's model: its text, or a value that fits the JSON `schema`."""
        prompt, system = _text(prompt), _text(system)
        if schema is None:
            return _whole(await self._complete(Prompt(system, [UserMessage(prompt)]))).text
        if mistake := schema_mistake(schema := plain(schema)):
            raise ShoalError(f"The schema is wrong: {mistake[1]}", Cause.INVALID)
        wanted = f"{prompt}\n\nAnswer with only JSON that fits this schema: {as_text(schema)}"
        messages: list[Message] = [UserMessage(wanted)]
        for _ in range(DRAFTS):
            reply = _whole(await self._complete(Prompt(system, messages, (), schema)))
            value = parse_answer(reply, as_json=True)
            if (miss := schema_errors(schema, value)) is None:
                return value
            messages = [*messages, reply, UserMessage(f"That does not fit: {miss}. Answer again.")]
        raise ShoalError(f"The model's answer missed the schema {DRAFTS} times: {miss}")

    def openai(self) -> "AsyncOpenAI":
        """This agent's model, of any provider, as a client that other frameworks accept."""
        from shoal.actors.agent.openai_client import openai_client

        return openai_client(self._complete)

    async def step(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Json:
        """Runs any function once, and records its result as JSON.

        A parameter named `idempotency_key` is filled with a key that is the same at every try.
        """
        given = [*args, kwargs] if kwargs else list(args)
        shown = plain(to_jsonable_python(given, bytes_mode="base64", fallback=_type_name))
        # Without arguments, only the call before tells two branches' steps apart.
        key = self._key(_text(name), "step", shown or _previous_call.get())
        if _takes_key(function):
            kwargs.setdefault("idempotency_key", self._run.idempotency_key(key))
        kit = self._run.kit

        async def perform(_: Performance) -> object:
            return await kit.invoke(partial(function, *args, **kwargs))

        call = Call(key, "step", name, effect=has_effect(self._run, name))
        return await self._run.journal.call(call, shown or None, perform)

    async def _complete(self, prompt: Prompt) -> Reply:
        return await consult(self._run, self._key("the model", "model", plain(prompt)), prompt)

    def _key(self, name: str, *content: Json) -> str:
        """Named by content, not order, so that concurrent branches replay in any order."""
        self._made = self._made or Counter()
        identity = f"{name}#{digest(content)[:16]}"
        self._made[identity] += 1
        key = f"{identity}#{self._made[identity]}"
        _previous_call.set(key)
        return key


class PythonAgent:
    strict = True

    def __init__(self, kit: Kit, reference: str) -> None:
        self._function = kit.function(reference)
        self._toolbox = Toolbox(kit, built_in_tools(kit))

    def begin(self, run: Run) -> Draft:
        async def draft(feedback: str | None) -> Json:
            # Calls that it makes again after feedback have the same keys, so they are not redone.
            _previous_call.set("")
            return plain(await run.kit.invoke(self._function, Task(run, self._toolbox, feedback)))

        return draft


def _whole(reply: Reply) -> Reply:
    if reply.stop != "done":
        raise ShoalError(f"The model's reply ended early ({reply.stop}): {reply.text}")
    return reply


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ShoalError(f"Expected text, not a {type(value).__name__}.", Cause.INVALID)
    return str(plain(value))


def _type_name(value: object) -> str:
    return f"<{type(value).__name__}>"


def _takes_key(function: Callable[..., Any]) -> bool:
    try:
        return "idempotency_key" in inspect.signature(function).parameters
    except ValueError:  # many built-in functions have no signature
        return False
