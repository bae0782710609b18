"""A conversation that never outgrows its model's context."""

from shoal.actors.agent.consult import consult, most_prompt_tokens, most_tokens
from shoal.actors.agent.run import Run
from shoal.actors.agent.tools import Toolset
from shoal.actors.spec.chat import Message, Prompt, Reply, ToolResult, UserMessage
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json

BYTES_PER_TOKEN = 3
"""A cautious guess. If it proves wrong, the provider says so and the turns are summarised."""
SUMMARISE_AT = 0.8
LARGEST_PIECE = 0.25
"""Of the room: the most for one turn's results, and for the turns kept beside a summary."""
SUMMARY_REQUEST = (
    "Summarise this work so far, for the one who continues it. Keep every fact, figure, file"
    " path and decision that is still needed, and say what remains. Be brief."
)


class Conversation:
    """Only ever appended to between summaries, so that providers can cache its prefix."""

    def __init__(self, run: Run, system: str, briefing: str) -> None:
        team = run.kit.team
        models = [team.models[name] for name in team.models_of(run.kit.agent)]
        self._run = run
        self._system = system
        self._room = min(model.context_tokens - model.reply_tokens for model in models)
        self._opening = UserMessage(self._fitted("task", briefing, 2 * LARGEST_PIECE))
        self._messages: list[Message] = [self._opening]
        self._summary = ""
        self._kept: dict[str, str] = {}
        self._counted: int | None = None
        """The model's own count of the last prompt."""
        self._added = 0
        """Bytes added since."""
        self._toolset: Toolset | None = None

    def add(self, *messages: Message) -> None:
        self._messages += messages
        self._added += sum(map(most_tokens, messages))

    def keep(self, name: str, text: str) -> None:
        """This outlives summaries, until something else is kept under the same name."""
        self._kept[name] = text

    def fit_result(self, key: str, text: str, among: int) -> str:
        return self._fitted(key, text, LARGEST_PIECE / among)

    async def reply(self, key: str, toolset: Toolset, schema: dict[str, Json] | None) -> Reply:
        if toolset is not self._toolset:
            self._toolset, self._counted = toolset, None
        if self._estimate(toolset) > SUMMARISE_AT * self._room:
            await self._summarise(f"{key}-summary", LARGEST_PIECE)
        try:
            reply = await self._consult(key, toolset, schema)
        except ShoalError as error:
            if error.cause is not Cause.OVERFLOW or not await self._summarise(f"{key}-overflow", 0):
                raise
            reply = await self._consult(f"{key}-shorter", toolset, schema)
        self._counted, self._added = reply.usage.input_tokens if reply.usage else None, 0
        self.add(reply)
        return reply

    async def _consult(self, key: str, toolset: Toolset, schema: dict[str, Json] | None) -> Reply:
        prompt = Prompt(self._system, self._messages, toolset.specs, schema)
        return await consult(self._run, key, prompt, self._counted and self._counted + self._added)

    def _estimate(self, toolset: Toolset) -> float:
        if self._counted:
            return self._counted + self._added / BYTES_PER_TOKEN
        prompt = Prompt(self._system, self._messages, toolset.specs)
        return most_prompt_tokens(prompt) / BYTES_PER_TOKEN

    async def _summarise(self, key: str, spared: float) -> bool:
        """Replaces the older turns, and says whether there were any."""
        cut = cut_point(self._messages, spared * self._room * BYTES_PER_TOKEN)
        old, recent = self._messages[1:cut], self._messages[cut:]
        if not any(isinstance(message, Reply) for message in old):
            return False
        turns = "\n".join(_spoken(message) for message in old)
        parts = [self._opening.text, self._summary, turns]
        work = _ends("\n\n".join(filter(None, parts)), int(0.7 * self._room * BYTES_PER_TOKEN))
        self._summary = (
            await consult(self._run, key, Prompt(SUMMARY_REQUEST, [UserMessage(work)]))
        ).text
        recap = [self._opening.text, f"Your work so far: {self._summary}", *self._kept.values()]
        self._messages, self._counted = [UserMessage("\n\n".join(recap)), *recent], None
        return True

    def _fitted(self, name: str, text: str, share: float) -> str:
        limit = int(share * self._room * BYTES_PER_TOKEN)
        if len(text) <= limit // 4 or len(text.encode()) <= limit:
            return text
        path = f"parked/{name}.txt"
        self._run.parked[path] = text
        notice = f"[All {len(text)} characters are in {path}: use files_read or files_grep.]"
        return f"{_ends(text, limit // 2)}\n{notice}"


def cut_point(messages: list[Message], most_bytes: float) -> int:
    """Where the turns that are kept begin. A turn is a reply with all that follows it."""
    cut, size = len(messages), 0
    for index in range(len(messages) - 1, 0, -1):
        size += most_tokens(messages[index])
        if size > most_bytes:
            break
        if isinstance(messages[index], Reply):
            cut = index
    return cut


def _spoken(message: Message) -> str:
    if isinstance(message, Reply):
        calls = (f"Called {call.name}({call.arguments})" for call in message.calls)
        return " ".join([message.text, *calls]).strip()
    return f"{'Result' if isinstance(message, ToolResult) else 'Told'}: {message.text}"


def _ends(text: str, most_bytes: int) -> str:
    encoded, half = text.encode(), most_bytes // 2
    if len(encoded) <= most_bytes:
        return text
    return (encoded[:half] + b"\n[...]\n" + encoded[len(encoded) - half :]).decode(errors="ignore")
