"""Agent frameworks, none of them durable. Each gives a `run(text, streamed)`."""

from openai import AsyncOpenAI, DefaultAioHttpClient

from benchmarks.team.steps import lookup

INSTRUCTIONS = "Use the tool."
MAX_TURNS = 500


def _client(url):
    return AsyncOpenAI(base_url=url, api_key="none", http_client=DefaultAioHttpClient())


def openai_agents(url):
    from agents import (
        Agent,
        OpenAIChatCompletionsModel,
        Runner,
        function_tool,
        set_tracing_disabled,
    )

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("bench", _client(url))
    agent = Agent("looper", instructions=INSTRUCTIONS, model=model, tools=[function_tool(lookup)])

    async def run(text, streamed):
        if not streamed:
            return (await Runner.run(agent, text, max_turns=MAX_TURNS)).final_output
        result = Runner.run_streamed(agent, text, max_turns=MAX_TURNS)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return run


def pydantic_ai(url):
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("bench", provider=OpenAIProvider(openai_client=_client(url)))
    agent = Agent(model, instructions=INSTRUCTIONS, tools=[lookup])

    async def consume(_, events):
        async for _ in events:
            pass

    async def run(text, streamed):
        limits, handler = UsageLimits(request_limit=MAX_TURNS), consume if streamed else None
        return (await agent.run(text, usage_limits=limits, event_stream_handler=handler)).output

    return run


def deepagents(url):
    from deepagents import create_deep_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model="bench", base_url=url, api_key="none", http_async_client=DefaultAioHttpClient()
    )
    agent = create_deep_agent(model, tools=[lookup], system_prompt=INSTRUCTIONS)

    async def run(text, streamed):
        state = {"messages": [{"role": "user", "content": text}]}
        if not streamed:
            return (await agent.ainvoke(state))["messages"][-1].content
        pieces = agent.astream(state, stream_mode="messages")
        return "".join([piece.content async for piece, _ in pieces if piece.type != "tool"])

    return run


FRAMEWORKS = {"openai-agents": openai_agents, "pydantic-ai": pydantic_ai, "deepagents": deepagents}
