"""Agents and workflows, described as MCP tools."""

import re
from collections.abc import Iterable

import mcp_types as types

from shoal.actors.agent.models.base.schemas import parts_of
from shoal.actors.spec.team import Offering, Team
from shoal.actors.spec.values import Json, digest, plain

WAIT, ANSWER, CANCEL = "job_wait", "job_answer", "job_cancel"
WAIT_S = 45
"""Under the minute after which many clients give up on a call."""
MAX_WAIT_S = 3600
MAX_NAME_CHARS = 64

ID = {"type": "string", "minLength": 1, "maxLength": 256, "pattern": "^[\\w-]+$"}
_WAIT = {
    "type": "number",
    "minimum": 0,
    "maximum": MAX_WAIT_S,
    "description": f"Seconds to wait before giving the job's id instead. Default: {WAIT_S}.",
}


def _object(properties: dict[str, Json], required: Iterable[str]) -> dict[str, Json]:
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": properties, "required": list(required)}


JOB_TOOLS = {
    tool.name: tool
    for tool in (
        types.Tool(
            name=WAIT,
            description="Wait for a job that has not finished, and get its result.",
            input_schema=_object({"job": ID, "wait": _WAIT}, ["job"]),
            annotations=types.ToolAnnotations(read_only_hint=True),
        ),
        types.Tool(
            name=ANSWER,
            description="Answer a job's question, and wait for its result.",
            input_schema=_object(
                {"job": ID, "question": ID, "answer": {"type": "string"}, "wait": _WAIT},
                ["job", "question", "answer"],
            ),
        ),
        types.Tool(
            name=CANCEL, description="Cancel a job.", input_schema=_object({"job": ID}, ["job"])
        ),
    )
}


def tool_names(team: Team) -> dict[str, str]:
    """Each agent and workflow, by a name that every client and model accepts."""
    names = {}
    for name in team.offerings:
        shown = re.sub(r"[^A-Za-z0-9_-]", "_", name)[:MAX_NAME_CHARS]
        if shown != name or shown in JOB_TOOLS:
            shown = f"{shown[: MAX_NAME_CHARS - 9]}_{digest(name)[:8]}"
        names[shown] = name
    return names


def tool_of(name: str, offering: Offering) -> types.Tool:
    given = plain(offering.input or {"description": "Any JSON that goes with the request."})
    given.pop("$schema", None)
    for part in parts_of(given) if "$id" not in given else ():
        if isinstance(pointer := part.get("$ref"), str) and pointer.partition("/")[0] == "#":
            part["$ref"] = f"#/properties/input{pointer[1:]}"
    text = {"type": "string", "description": "The request, in words."}
    required = ["input"] if offering.input else []
    schema = _object({"text": text, "input": given, "wait": _WAIT}, required)
    return types.Tool(name=name, description=offering.description, input_schema=schema)
