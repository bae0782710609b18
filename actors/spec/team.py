"""team.yaml."""

from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from shoal.actors.spec.base import Name, Seconds, Section
from shoal.actors.spec.models import ModelSpec
from shoal.actors.spec.plan import Plan
from shoal.actors.spec.servers import ServerSpec
from shoal.actors.spec.values import Json


class Quota(Section):
    concurrent: PositiveInt | None = None
    tasks_per_minute: PositiveInt | None = None
    tokens_per_task: PositiveInt | None = None


class Replicas(Section):
    min: NonNegativeInt = 1
    max: PositiveInt | None = None
    """By default the same as `min`, or 1."""
    slots: PositiveInt = 200
    """Tasks at once on one replica."""

    @property
    def most(self) -> int:
        return self.max or self.min or 1


class Resources(Section):
    cpu: NonNegativeFloat = 0
    gpu: NonNegativeFloat = 0


class Offering(Section):
    """What an agent and a workflow both show to their callers."""

    description: str = Field(min_length=1)
    input: dict[str, Json] | None = None
    """A JSON Schema for the input."""
    output: dict[str, Json] | None = None
    """A JSON Schema for the output."""


class Agent(Offering):
    instructions: str = ""
    model: str = "default"
    run: str | None = None
    """`module:function`, for a Python agent."""
    tools: list[str] = []
    """`server.tool` patterns and `module:function` names. Nothing is granted unless listed."""
    approve: list[str] = []
    """Patterns of tools whose every call a person confirms."""
    repeatable: list[str] = []
    """Patterns of tools and `task.step` names that are safe to run twice."""
    skills: list[str] = []
    delegates: list[str] = []
    """The agents and workflows that it may call."""
    max_turns: PositiveInt = 50
    fallback: str | None = None
    """The agent that takes over its work when it is down."""
    quota: Quota = Quota()
    replicas: Replicas = Replicas()
    resources: Resources = Resources()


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

    @property
    def front_door(self) -> str:
        """Who gets a request that names nobody."""
        return next(iter(self.workflows or self.agents))

    def servers_of(self, agent: Agent) -> list[str]:
        patterns = [grant.partition(".")[0] for grant in agent.tools]
        return [name for name in self.servers if any(fnmatchcase(name, it) for it in patterns)]

    def needed_models(self) -> list[ModelSpec]:
        """Those that an agent is sure to call. Any other is opened at its first use."""
        names = {agent.model for agent in self.agents.values() if not agent.run}
        return [model for name, model in self.models.items() if name in names]

    def unpriced_models(self) -> list[str]:
        used = {name for agent in self.agents.values() for name in self.models_of(agent)}
        return [
            name
            for name, model in self.models.items()
            if name in used and model.price is None and model.provider != "local"
        ]
