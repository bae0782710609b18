"""The rules that hold between the parts of a team or a plan."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from shoal.actors.spec import peers, templates
from shoal.actors.spec.failure import ShoalError
from shoal.actors.spec.functions import is_function, load_function
from shoal.actors.spec.plan import Plan, Step
from shoal.actors.spec.schemas import schema_mistake
from shoal.actors.spec.skills import LESSON, RUN_SCRIPT, catalog_of, is_pattern
from shoal.actors.spec.team import BUILT_IN_TOOLS, Agent, Team
from shoal.skills.errors import SkillError

KeyPath = tuple[str | int, ...]

_READING_TOOLS = ("list_resources", "read_resource", "get_prompt")
_MAX_CYCLES = 10
_MAX_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Problem:
    path: KeyPath
    message: str

    def __str__(self) -> str:
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        return f"{keys.removeprefix('.')}: {self.message}" if keys else self.message


def unknown(kind: str, name: str, known: Collection[str]) -> str:
    """Says that a name is unknown, and what was probably meant."""
    complaint = f"unknown {kind} '{name}'"
    if close := get_close_matches(name, list(known), n=1):
        return f"{complaint}; did you mean '{close[0]}'?"
    return f"{complaint}; choose from {_listed(known, ', ')}" if known else complaint


def plan_problems(plan: Plan, agents: Collection[str]) -> Iterator[Problem]:
    """What is wrong with a plan whose steps may go to these agents and workflows."""
    for name, step in plan.steps.items():
        yield from _under(("steps", name), _step_problems(step, plan, agents))
    for cycle in _cycles({name: step.needs for name, step in plan.steps.items()}):
        yield Problem(
            ("steps", cycle[0], "needs"),
            f"the steps need each other in a cycle: {_listed(cycle, ' -> ')}",
        )


def team_problems(team: Team) -> Iterator[Problem]:
    """What is wrong with a team. This imports the functions that it names."""
    offerings = team.offerings
    for name, model in team.models.items():
        yield from _refer(("models", name, "fallback"), "model", model.fallback, team.models)
    yield from _fallback_loops("models", {name: it.fallback for name, it in team.models.items()})
    for name, agent in team.agents.items():
        yield from _under(("agents", name), _agent_problems(agent, team, offerings))
    yield from _fallback_loops("agents", {name: it.fallback for name, it in team.agents.items()})
    yield from _workflow_problems(team, offerings)
    yield from _schema_problems(team)
    yield from _skill_problems(team)
    yield from _peer_problems(team)
    yield from _refer(("planning", "model"), "model", team.planning.model, team.models)
    for section, members in (("agents", team.agents), ("workflows", team.workflows)):
        for name, offering in members.items():
            yield from _rule_problems((section, name, "when"), offering.when, ("text", "input"))
    if team.limits.cost_per_job is not None:
        for name in team.unpriced_models():
            yield Problem(
                ("models", name),
                "limits.cost_per_job needs this model's price;"
                " add `price: {input: ..., output: ...}` in USD per million tokens",
            )


def _step_problems(step: Step, plan: Plan, agents: Collection[str]) -> Iterator[Problem]:
    yield from _refer(("agent",), "agent", step.agent, agents)
    yield from _refer(("on_failure",), "agent", step.on_failure, agents)
    for index, need in enumerate(step.needs):
        yield from _refer(("needs", index), "step", need, plan.steps)
    for key, source in (("task", step.task), ("each", step.each), ("if", step.if_)):
        if isinstance(source, str):
            yield from (Problem((key,), it) for it in _template_mistakes(key, source, step, plan))


def _template_mistakes(key: str, source: str, step: Step, plan: Plan) -> Iterator[str]:
    try:
        names, steps = templates.references(source, expression=key != "task")
    except ValueError as error:
        yield str(error)
        return
    if cut := [need for need in step.needs if "-" in need and f"needs.{need}" in source]:
        yield f"a template reads the '-' in needs.{cut[0]} as a minus; write needs['{cut[0]}']"
        return
    for name in sorted(names.difference(templates.NAMES)):
        if name in plan.steps:
            yield f"unknown name '{name}'; did you mean 'needs.{name}'?"
        else:
            yield unknown("name", name, templates.NAMES)
    if "item" in names and (step.each is None or key != "task"):
        yield "'item' exists only in the `task` of a step that has `each`"
    for name in sorted(steps.difference(step.needs)):
        if name in plan.steps:
            yield f"it reads needs.{name}, but the step does not need it; add '{name}' to `needs`"
        else:
            yield unknown("step", name, plan.steps)


def _agent_problems(agent: Agent, team: Team, offerings: Collection[str]) -> Iterator[Problem]:
    yield from _refer(("model",), "model", agent.model, team.models)
    yield from _refer(("fallback",), "agent", agent.fallback, team.agents)
    yield from _remote_problems(agent)
    for index, delegate in enumerate(agent.delegates):
        yield from _refer(("delegates", index), "agent", delegate, offerings)
    if agent.run is not None:
        yield from _importable(("run",), agent.run, team.folder)
    for hook, reference in agent.hooks:
        if reference:
            yield from _importable(("hooks", hook), reference, team.folder)
    for index, tool in enumerate(agent.tools):
        if ":" in tool:
            yield from _importable(("tools", index), tool, team.folder)
        elif server := _ambiguous_server(tool, team):
            yield Problem(
                ("tools", index),
                f"'{tool}' could mean the MCP server '{server}' or the built-in {server} tools;"
                " rename the server, or list its tools by name",
            )
        elif tool == LESSON and tool not in team.servers:
            if not agent.skills:
                yield Problem(("tools", index), f"'{LESSON}' is for an agent that has `skills`")
        elif tool in team.servers and tool not in BUILT_IN_TOOLS:
            yield Problem(("tools", index), f"'{tool}' is a server; write '{tool}.*' for its tools")
        elif any(fnmatchcase(name, tool) for name in BUILT_IN_TOOLS):
            continue
        elif "." not in tool and get_close_matches(tool, BUILT_IN_TOOLS, n=1):
            yield Problem(("tools", index), unknown("tool", tool, BUILT_IN_TOOLS))
        elif not any(_overlap(tool, f"{server}.*") for server in team.servers):
            yield Problem(
                ("tools", index), unknown("MCP server", tool.partition(".")[0], team.servers)
            )
    for index, grant in enumerate(agent.reads):
        server, dot, _ = grant.partition(".")
        yield from _refer(("reads", index), "MCP server", server, team.servers)
        if not dot and server in team.servers:
            yield Problem(("reads", index), f"write '{server}.*', or '{server}.' and a URI prefix")
    approvable = [*agent.tools, *([RUN_SCRIPT] if agent.skills else [])]
    approvable += _READING_TOOLS if agent.reads else ()
    for index, pattern in enumerate(agent.approve):
        if not any(_overlap(pattern, tool) for tool in approvable):
            yield Problem(
                ("approve", index),
                f"it matches none of the agent's `tools`: {unknown('tool', pattern, agent.tools)}",
            )
    if agent.replicas.most < agent.replicas.min:
        yield Problem(
            ("replicas", "max"), f"{agent.replicas.max} is below `min`, {agent.replicas.min}"
        )


def _workflow_problems(team: Team, offerings: Collection[str]) -> Iterator[Problem]:
    for name, workflow in team.workflows.items():
        if name in team.agents:
            yield Problem(("workflows", name), f"an agent is also named '{name}'; rename one")
        yield from _under(("workflows", name), plan_problems(workflow, offerings))
        for label, step in workflow.steps.items():
            yield from _under(("workflows", name, "steps", label), _pattern_problems(step, team))
    nested = {
        name: [step.agent for step in workflow.steps.values() if step.agent not in team.agents]
        for name, workflow in team.workflows.items()
    }
    for cycle in _cycles(nested):
        yield Problem(
            ("workflows", cycle[0]), f"the workflow contains itself: {_listed(cycle, ' -> ')}"
        )


def _pattern_problems(step: Step, team: Team) -> Iterator[Problem]:
    if step.has_patterns and step.agent in team.workflows:
        message = "output, check, review, compete and cache need an agent; put them on its steps"
        yield Problem(("agent",), f"'{step.agent}' is a workflow, and {message}")
    if step.output is not None and (mistake := schema_mistake(step.output)):
        yield Problem(("output", *mistake[0]), mistake[1])
    for index, rule in enumerate(step.check):
        if is_function(rule):
            yield from _importable(("check", index), rule, team.folder)
        else:
            yield from _rule_problems(("check", index), rule, ("output", *templates.NAMES))
    if step.review:
        yield from _refer(("review",), "agent", step.review.by, team.agents)
    if step.compete:
        yield from _refer(("compete", "judge"), "agent", step.compete.judge, team.agents)
        for index, rival in enumerate(step.compete.against):
            yield from _refer(("compete", "against", index), "agent", rival, team.agents)


def _rule_problems(path: KeyPath, rule: str | None, known: Collection[str]) -> Iterator[Problem]:
    try:
        names = templates.references(rule, expression=True)[0] if rule else set()
    except ValueError as error:
        yield Problem(path, str(error))
    else:
        yield from (Problem(path, unknown("name", it, known)) for it in sorted(names - {*known}))


def _schema_problems(team: Team) -> Iterator[Problem]:
    for section, offerings in (("agents", team.agents), ("workflows", team.workflows)):
        for name, offering in offerings.items():
            for key, schema in (("input", offering.input), ("output", offering.output)):
                if schema is not None and (mistake := schema_mistake(schema)):
                    path, message = mistake
                    yield Problem((section, name, key, *path), message)


def _skill_problems(team: Team) -> Iterator[Problem]:
    listed = [
        (name, index, skill)
        for name, agent in team.agents.items()
        for index, skill in enumerate(agent.skills)
        if not is_pattern(skill)
    ]
    if not listed:
        return
    catalog = catalog_of(team)
    namespaces = {skill.namespace for skill in catalog.skills}
    for agent, index, skill in listed:
        if "/" in skill and skill.rpartition("/")[0] not in namespaces:
            continue  # `shoal skills add` can give it, and only the store knows
        try:
            catalog.get(skill).bundle()
        except SkillError as error:
            yield Problem(("agents", agent, "skills", index), str(error))


def _remote_problems(agent: Agent) -> Iterator[Problem]:
    if agent.url is None:
        if agent.token is not None:
            yield Problem(("token",), "`token` is for an agent with a `url`")
    elif agent.run is not None:
        yield Problem(("url",), "an agent has `url` or `run`, not both")
    elif mistake := peers.url_mistake(agent.url):
        yield Problem(("url",), mistake)


def _peer_problems(team: Team) -> Iterator[Problem]:
    if peers.REGISTRY in team.peers:
        yield Problem(("peers", peers.REGISTRY), "the name is taken by the registry")
    known = [*team.peers, peers.REGISTRY]
    for path, name in _agents_named(team):
        if name and "/" in name:
            if not peers.is_outside_name(name):
                yield Problem(path, f"'{name}' is no agent's name; write it as peer/agent")
            elif (peer := name.partition("/")[0]) not in known:
                yield Problem(path, unknown("peer", peer, known))


def _agents_named(team: Team) -> Iterator[tuple[KeyPath, str | None]]:
    for name, agent in team.agents.items():
        yield ("agents", name, "fallback"), agent.fallback
        for index, delegate in enumerate(agent.delegates):
            yield ("agents", name, "delegates", index), delegate
    for name, workflow in team.workflows.items():
        for label, step in workflow.steps.items():
            at = "workflows", name, "steps", label
            yield (*at, "agent"), step.agent
            yield (*at, "on_failure"), step.on_failure
            yield (*at, "review"), step.review.by if step.review else None
            if step.compete:
                yield (*at, "compete", "judge"), step.compete.judge
                for index, rival in enumerate(step.compete.against):
                    yield (*at, "compete", "against", index), rival


def _ambiguous_server(grant: str, team: Team) -> str | None:
    """An MCP server named like a group of built-in tools, both of which the grant would reach."""
    groups = (name.partition(".") for name in BUILT_IN_TOOLS if fnmatchcase(name, grant))
    return next((group for group, dot, _ in groups if dot and group in team.servers), None)


def _fallback_loops(section: str, fallbacks: Mapping[str, str | None]) -> Iterator[Problem]:
    for cycle in _cycles({name: [other] for name, other in fallbacks.items() if other}):
        yield Problem(
            (section, cycle[0], "fallback"), f"the fallbacks loop: {_listed(cycle, ' -> ')}"
        )


def _refer(path: KeyPath, kind: str, name: str | None, known: Collection[str]) -> Iterator[Problem]:
    is_outside = kind == "agent" and "/" in (name or "")  # known only at run time
    if name is not None and name not in known and not is_outside:
        yield Problem(path, unknown(kind, name, known))


def _importable(path: KeyPath, reference: str, folder: Path) -> Iterator[Problem]:
    try:
        load_function(reference, folder)
    except ShoalError as error:
        yield Problem(path, str(error))


def _under(path: KeyPath, problems: Iterable[Problem]) -> Iterator[Problem]:
    return (Problem(path + problem.path, problem.message) for problem in problems)


def _cycles(graph: dict[str, list[str]]) -> Iterator[list[str]]:
    """Separate cycles, each in the direction of its edges and ending where it starts."""
    for _ in range(_MAX_CYCLES):
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            graph = graph | {name: [] for name in cycle}
            yield cycle
        else:
            return


def _overlap(one: str, other: str) -> bool:
    """Whether some name could match both patterns."""
    ours, theirs = (re.split(r"[*?]|\[.+?\]", pattern) for pattern in (one, other))
    if len(ours) == 1:
        return fnmatchcase(one, other)
    if len(theirs) == 1:
        return fnmatchcase(other, one)
    starts_agree = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    return starts_agree and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))


def _listed(names: Collection[str], separator: str) -> str:
    shown = list(names)
    if len(shown) > _MAX_NAMES_SHOWN:
        shown[_MAX_NAMES_SHOWN - 1 : -1] = ["..."]
    return separator.join(shown)
