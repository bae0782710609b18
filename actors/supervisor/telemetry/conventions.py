"""What tasks and calls are called in OpenTelemetry's GenAI conventions, which still change."""

from typing import Any, NamedTuple

from opentelemetry.trace import SpanKind

from shoal.actors.spec import events as ev
from shoal.actors.spec.chat import Usage
from shoal.actors.spec.team import Team
from shoal.actors.spec.values import Json, as_text
from shoal.actors.spec.work import Call
from shoal.actors.supervisor.state import Task
from shoal.actors.supervisor.telemetry.tally import REMOTE_PREFIX, skill_of

CONTENT_CHARS = 16_000
OPERATION = "gen_ai.operation.name"
FINISH_REASONS = {"done": "stop", "length": "length", "refusal": "content_filter"}


class Naming(NamedTuple):
    name: str
    kind: SpanKind
    attributes: dict[str, Any]


def name_task(team: Team, task: Task) -> Naming:
    facts: dict[str, Any] = {"gen_ai.conversation.id": task.job.request.context_id}
    if task.parent and task.parent.expanded:
        facts["shoal.step"] = task.name
    if task.items is not None:
        return Naming(f"each {task.name}", SpanKind.INTERNAL, facts)
    if task.plan is not None or task.agent in team.workflows:
        facts |= {OPERATION: "invoke_workflow", "gen_ai.workflow.name": task.agent}
        return Naming(f"invoke_workflow {task.agent}", SpanKind.INTERNAL, facts)
    facts |= {OPERATION: "invoke_agent", "gen_ai.agent.name": task.agent}
    facts["shoal.attempts"] = task.attempt
    agent = team.agents.get(task.agent)
    is_remote = agent.url if agent else task.post != task.agent
    kind = SpanKind.CLIENT if is_remote else SpanKind.INTERNAL
    return Naming(f"invoke_agent {task.agent}", kind, facts)


def name_call(team: Team, call: Call, ended: ev.Ended) -> Naming:
    if call.kind == "model":
        return _name_chat(team, call, ended)
    if skill := skill_of(call):
        facts = {OPERATION: "execute_tool", "gen_ai.tool.name": "load_skill"}
        facts |= {"gen_ai.skill.name": skill.partition("@")[0], "shoal.skill": skill}
        return Naming(
            f"execute_tool load_skill {facts['gen_ai.skill.name']}", SpanKind.INTERNAL, facts
        )
    if call.server == REMOTE_PREFIX + call.name:
        return Naming("SendMessage", SpanKind.CLIENT, {"a2a.method.name": "SendMessage"})
    if call.name == f"list {call.server}":
        facts = {"mcp.method.name": "tools/list", "shoal.server": str(call.server)}
        return Naming("tools/list", SpanKind.CLIENT, facts)
    if call.kind != "tool":
        return Naming(f"{call.kind} {call.name}", SpanKind.INTERNAL, {})
    if not (call.server and call.name.startswith(f"{call.server}.")):
        facts = {OPERATION: "execute_tool", "gen_ai.tool.name": call.name}
        facts["gen_ai.tool.type"] = "function"
        return Naming(f"execute_tool {call.name}", SpanKind.INTERNAL, facts)
    facts = {"shoal.server": call.server}
    tool = call.name.removeprefix(f"{call.server}.")
    facts |= {OPERATION: "execute_tool", "mcp.method.name": "tools/call", "gen_ai.tool.name": tool}
    return Naming(f"tools/call {tool}", SpanKind.CLIENT, facts)


def task_content(task: Task, output: Json) -> dict[str, str]:
    content = {"gen_ai.input.messages": _messages("user", task.order.text, task.order.input)}
    if output is not None:
        content["gen_ai.output.messages"] = _messages("assistant", output, finish_reason="stop")
    return content


def call_content(began: ev.Began, ended: ev.Ended) -> dict[str, str]:
    if began.call.kind != "model":
        values = {"gen_ai.tool.call.arguments": began.value, "gen_ai.tool.call.result": ended.value}
        return {name: _cut(value) for name, value in values.items() if value is not None}
    if not isinstance(reply := ended.value, dict):
        return {}
    parts = _parts(reply.get("text")) + [
        {
            "type": "tool_call",
            "id": it["id"],
            "name": it["name"],
            "arguments": _cut(it["arguments"]),
        }
        for it in reply.get("calls", ())
    ]
    message = {"role": "assistant", "parts": parts, "finish_reason": _finish_reason(reply)}
    return {"gen_ai.output.messages": as_text([message])}


def _name_chat(team: Team, call: Call, ended: ev.Ended) -> Naming:
    facts: dict[str, Any] = {OPERATION: "chat", "shoal.model": call.name}
    model = call.name
    if spec := team.models.get(call.name):  # it may have left the file since the call began
        model = spec.name or spec.use
        facts["gen_ai.provider.name"] = spec.vendor
        facts["gen_ai.request.max_tokens"] = spec.reply_tokens
    facts["gen_ai.request.model"] = model
    if isinstance(ended.value, dict):
        facts["gen_ai.response.finish_reasons"] = [_finish_reason(ended.value)]
    if ended.usage:
        facts |= _usage(ended.usage)
    return Naming(f"chat {model}", SpanKind.CLIENT, facts)


def _usage(usage: Usage) -> dict[str, float]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "shoal.cost": usage.cost,
    }


def _finish_reason(reply: dict[str, Json]) -> str:
    return "tool_call" if reply.get("calls") else FINISH_REASONS[reply.get("stop", "done")]


def _messages(role: str, *values: Json, **more: str) -> str:
    return as_text([{"role": role, "parts": _parts(*values), **more}])


def _parts(*values: Json) -> list[dict[str, str]]:
    return [{"type": "text", "content": _cut(it)} for it in values if it not in (None, "")]


def _cut(value: Json) -> str:
    return as_text(value)[:CONTENT_CHARS]
