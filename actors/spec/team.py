"""team.yaml."""

from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Literal, cast

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr, model_validator

from shoal.actors.spec.alerts import Alerts
from shoal.actors.spec.base import Name, Seconds, Section
from shoal.actors.spec.http import Http
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.peers import REMOTE, Peer
from shoal.actors.spec.placement import Replicas, Resources
from shoal.actors.spec.plan import Plan
from shoal.actors.spec.servers import ServerSpec
from shoal.actors.spec.values import Json, digest

LEAD = "shoal.lead"
"""The built-in agent that routes and plans. No name in team.yaml has a dot."""
PLAN = "shoal.plan"
"""Stands for the workflow of a task that brings its own plan."""
UNDESCRIBED = "A remote agent."
"""For a `url:` agent that leaves its description to its card."""
_BUILT_INS = Path(__file__).parents[1] / "agent" / "builtins"
BUILT_IN_TOOLS = sorted(
    ".".join(module.relative_to(_BUILT_INS).with_suffix("").parts)
    for module in _BUILT_INS.rglob("[a-z]*.py")
)
"""Each is named by its module's path, so that a team is checked without importing any."""


class Quota(Section):
    concurrent: PositiveInt | None = None
    tasks_per_minute: PositiveInt | None = None
    tokens_per_task: PositiveInt | None = None


class Hooks(Section):
    """`module:function` names. Each may observe, return a replacement, or raise to refuse."""

    before_model: str | None = None
    after_model: str | None = None
    before_tool: str | None = None
    after_tool: str | None = None


class Planning(Section):
    model: str = "default"
    match: Literal["meaning", "words"] = "meaning"
    """How requests, skills and tools are matched. `meaning` downloads a model of 480 MB once."""
    approve: bool = False
    """A person approves each plan before it runs."""
    coach: bool | None = None
    """Helps a small model with lessons and few agents at a time. By default, if it is `local`."""
    max_steps: PositiveInt = 12
    replans: NonNegativeInt = 2


class Offering(Section):
    """What an agent and a workflow both show to their callers."""

    description: str = Field(min_length=1)
    input: dict[str, Json] | None = None
    """A JSON Schema for the input."""
    output: dict[str, Json] | None = None
    """A JSON Schema for the output."""
    when: str | None = None
    """A rule over `text` and `input`. A request that names nobody and meets it comes here."""


class Agent(Offering):
    instructions: str = ""
    model: str = "default"
    run: str | None = None
    """`module:function`, for a Python agent."""
    url: str | None = None
    """A remote A2A agent."""
    token: SecretStr | None = None
    """The bearer token for `url`."""
    tools: list[str] = []
    """`server.tool` patterns and `module:function` names. Nothing is granted unless listed."""
    approve: list[str] = []
    """Patterns of tools whose every call a person confirms."""
    repeatable: list[str] = []
    """Patterns of tools and `task.step` names that are safe to run twice."""
    read_only: list[str] = []
    """Those that also change nothing. A read-only task may call only these, and hinted tools."""
    reads: list[str] = []
    """URI prefixes of the MCP resources that it may read, each as `server.PREFIX`."""
    redact: list[str] = []
    """Fields of tools' results that reach neither a model nor the store."""
    skills: list[str] = []
    delegates: list[str] = []
    """The agents and workflows that it may call."""
    writes: list[str] = [""]
    """Prefixes of the job files that it may write."""
    hooks: Hooks = Hooks()
    max_turns: PositiveInt = 50
    fallback: str | None = None
    """The agent that takes over its work when it is down."""
    quota: Quota = Quota()
    replicas: Replicas = Replicas()
    resources: Resources = Resources()

    @model_validator(mode="before")
    @classmethod
    def _remote_needs_no_description(cls, value: object) -> object:
        is_remote = isinstance(value, dict) and "url" in value
        return {"description": UNDESCRIBED, **cast(Json, value)} if is_remote else value

    @property
    def has_model_loop(self) -> bool:
        return not (self.run or self.url)


class Workflow(Offering, Plan):
    pass


class Limits(Section):
    jobs: PositiveInt = 1000
    """Jobs running at once."""
    queue: NonNegativeInt = 100_000
    """Jobs waiting for their turn; more are refused."""
    tokens_per_job: PositiveInt = 1_000_000
    cost_per_job: PositiveFloat | None = None
    """USD. Every model in use then needs a price."""
    job_timeout: Seconds = 3600
    depth: PositiveInt = 10
    """Levels of delegation."""
    tasks_per_job: PositiveInt = 100_000
    fan_out: PositiveInt = 10_000
    """Items of one `each`, or calls to other agents from one task."""
    retries: NonNegativeInt = 6
    """Further tries of a call that met an infrastructure error."""
    hops: NonNegativeInt = 2
    """How often a request may pass from one cluster to another."""
    lease: Seconds = 10
    """How long a silent replica keeps its tasks."""


class Team(Section):
    name: Name
    description: str = ""
    models: dict[Name, ModelSpec] = {"default": ModelSpec(use="local")}
    servers: dict[str, ServerSpec] = Field(default={}, alias="mcpServers")
    skills: list[str] = []
    """Folders of skills."""
    agents: dict[Name, Agent] = Field(min_length=1)
    workflows: dict[Name, Workflow] = {}
    peers: dict[Name, Peer] = {}
    planning: Planning = Planning()
    http: Http = Http()
    alerts: Alerts | None = None
    limits: Limits = Limits()
    folder: Path = Field(default=Path(), exclude=True)
    """Where the file lies. Set by the loader, never written in the file."""

    @property
    def offerings(self) -> dict[str, Agent | Workflow]:
        return {**self.agents, **self.workflows}

    def models_of(self, agent: Agent) -> list[str]:
        """The agent's model, then its fallbacks. A Python agent has them for `task.model`."""
        chain = [agent.model]
        while (model := self.models.get(chain[-1])) and model.fallback not in (None, *chain):
            chain.append(str(model.fallback))
        return chain

    @cached_property
    def staff(self) -> dict[str, Agent]:
        """Every agent that has replicas. The built-in ones have none until they are needed."""
        on_demand = Replicas(min=0)
        lead = Agent(description="Routes and plans.", model=self.planning.model, replicas=on_demand)
        remote = Agent(description="Calls agents outside the team.", replicas=on_demand)
        return {**self.agents, LEAD: lead, REMOTE: remote}

    @cached_property
    def version(self) -> str:
        """Changes when what the team does changes. It takes in no key, URL or server."""
        models = {name: model.use for name, model in self.models.items()}
        # Without defaults, so that a release with a new key keeps users' plans and caches.
        work = self.model_dump(mode="json", include={"agents", "workflows"}, exclude_defaults=True)
        return digest([work, models])[:12]

    @property
    def front_door(self) -> str:
        """Who gets a request that names nobody."""
        return LEAD if len(self.offerings) > 1 or self.peers else next(iter(self.agents))

    def servers_of(self, agent: Agent) -> list[str]:
        patterns = [grant.partition(".")[0] for grant in agent.tools]
        return [name for name in self.servers if any(fnmatchcase(name, it) for it in patterns)]

    def needed_models(self) -> list[ModelSpec]:
        """Those that an agent is sure to call. Any other is opened at its first use."""
        names = {agent.model for agent in self.agents.values() if agent.has_model_loop}
        return [model for name, model in self.models.items() if name in names]

    def unpriced_models(self) -> list[str]:
        callers = [agent for agent in self.agents.values() if not agent.url]
        callers += [self.staff[LEAD]] if self.front_door == LEAD else []
        used = {name for agent in callers for name in self.models_of(agent)}
        return [
            name
            for name, model in self.models.items()
            if name in used and model.price is None and model.provider != "local"
        ]
