"""Asking the job's caller."""

from shoal.actors.agent.run import Kit, Run
from shoal.actors.agent.tools import Arguments, Tool, check_arguments
from shoal.actors.spec.values import Json
from shoal.actors.spec.work import Call

PARAMETERS = {
    "type": "object",
    "properties": {"question": {"type": "string"}},
    "required": ["question"],
}


async def ask(run: Run, key: str, question: str, detail: Json = None) -> Json:
    return await run.journal.call(Call(key, "ask", "person"), {"text": question, "detail": detail})


def tool(kit: Kit) -> Tool:
    async def use(run: Run, key: str, arguments: Arguments) -> Json:
        check_arguments("ask", PARAMETERS, arguments)
        return await ask(run, key, arguments["question"])

    return Tool("ask", "Ask the person for something that only they know.", PARAMETERS, use, True)
