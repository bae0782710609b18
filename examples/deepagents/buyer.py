"""A deepagents agent whose model calls and tool calls go through Shoal's journal."""

from deepagents import create_deep_agent
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI

import shoal

INSTRUCTIONS = "You buy for a shop. Look the stock up; never guess. Answer in one sentence."


async def buy(task: shoal.Task) -> str:
    client = task.openai()
    model = ChatOpenAI(
        model="shoal",  # any name: team.yaml says which model answers
        base_url=str(client.base_url),
        api_key=client.api_key,
        root_async_client=client,
        async_client=client.chat.completions,
    )
    tools = [for_langchain(tool) for tool in await task.tools()]
    agent = create_deep_agent(model, tools, system_prompt=INSTRUCTIONS)
    # It needs no checkpointer. After a crash it starts again, and the journal answers for the past.
    state = await agent.ainvoke({"messages": [{"role": "user", "content": task.text}]})
    return state["messages"][-1].text


def for_langchain(tool) -> StructuredTool:
    async def call(**arguments):
        try:
            return await tool.call(**arguments)
        except shoal.ShoalError as error:  # the model reads it, and can try something else
            raise ToolException(str(error)) from error

    return StructuredTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.parameters,
        coroutine=call,
        handle_tool_error=True,
    )
