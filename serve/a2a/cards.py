"""Agent cards, made from the team."""

import time
from email.utils import formatdate
from functools import lru_cache

from a2a import types as a2a
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from google.protobuf.json_format import MessageToDict
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from shoal.actors.spec.peers import DEDUPLICATES, SCHEMAS
from shoal.actors.spec.team import Agent, Team, Workflow
from shoal.actors.spec.values import digest
from shoal.serve.a2a.signing import Signer
from shoal.serve.callers import Caller

CARD_PATH = "/.well-known/agent-card.json"
OLD_CARD_PATH = "/.well-known/agent.json"
"""The card here also has the fields of version 0.3, which the schema of 1.0 forbids."""
CACHE_S = 60
KEPT_CARDS = 256
INTERFACES = (("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"))
MODES = ("text/plain", "application/json", "*/*")


class Cards:
    def __init__(self, team: Team, *, no_auth: bool) -> None:
        self._team = team
        self._no_auth = no_auth
        self._made = formatdate(time.time(), usegmt=True)
        self._public = lru_cache(KEPT_CARDS)(self._render)
        key = team.http.signing_key
        self.signer = Signer(team.folder / key, str(team.http.public_url)) if key else None

    async def serve(self, request: Request) -> Response:
        is_old = request.scope["path"].endswith(OLD_CARD_PATH)
        body, tag = self._public(request.path_params.get("agent"), self._root(request), is_old)
        headers = {"ETag": tag, "Cache-Control": f"max-age={CACHE_S}", "Last-Modified": self._made}
        if tag.removeprefix("W/") in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(body, headers=headers, media_type="application/json")

    def extended(self, request: Request, caller: Caller) -> a2a.AgentCard:
        """Lists only what this caller may use, and tags each skill with what it is made of."""
        card = self._card(request.path_params.get("agent"), self._root(request), caller)
        return self.signer.sign(card) if self.signer else card

    def _root(self, request: Request) -> str:
        return str(self._team.http.public_url or request.base_url).rstrip("/")

    def _render(self, name: str | None, root: str, is_old: bool) -> tuple[bytes, str]:
        card = self._card(name, root, None)
        tag = f'W/"{digest([MessageToDict(card), self.signer and self.signer.key_id])}"'
        card = self.signer.sign(card) if self.signer else card
        return to_json(agent_card_to_dict(card) if is_old else MessageToDict(card)), tag

    def _card(self, name: str | None, root: str, caller: Caller | None) -> a2a.AgentCard:
        team = self._team
        offered = {name: team.offerings[name]} if name else team.offerings
        if caller and not name:
            offered = {key: it for key, it in offered.items() if caller.may_use(key)} or offered
        url = f"{root}/agents/{name}" if name else root
        about_team = team.description or f"A team of agents: {', '.join(offered)}."
        card = a2a.AgentCard(
            name=name or team.name,
            description=offered[name].description if name else about_team,
            version=_version(team, name) if name else team.version,
            supported_interfaces=[
                a2a.AgentInterface(url=url, protocol_binding=binding, protocol_version=version)
                for binding, version in INTERFACES
            ],
            capabilities=a2a.AgentCapabilities(
                streaming=True, push_notifications=True, extended_agent_card=True
            ),
            default_input_modes=MODES,
            default_output_modes=MODES,
            skills=[_skill(key, it, detailed=bool(caller)) for key, it in offered.items()],
        )
        schemas = {
            key: it.model_dump(include={"input", "output"}, exclude_none=True)
            for key, it in offered.items()
            if it.input or it.output
        }
        if schemas:
            about = "JSON Schemas for each skill's data part and output."
            extension = card.capabilities.extensions.add(uri=SCHEMAS, description=about)
            extension.params.update(schemas)
        if team.http.deduplicate:
            about = "A message that is sent twice counts once."
            card.capabilities.extensions.add(uri=DEDUPLICATES, description=about)
        if not self._no_auth:
            card.security_schemes["bearer"].http_auth_security_scheme.scheme = "Bearer"
            card.security_requirements.add().schemes["bearer"].SetInParent()
        return card


def _skill(name: str, offering: Agent | Workflow, *, detailed: bool) -> a2a.AgentSkill:
    if isinstance(offering, Agent):
        kind, makings = "agent", offering.skills
    else:
        kind, makings = "workflow", list(offering.steps)
    tags = [kind, *makings] if detailed else [kind]
    return a2a.AgentSkill(id=name, name=name, description=offering.description, tags=tags)


def _version(team: Team, name: str) -> str:
    """Changes with the offering, with its model, and with anything that it hands work to."""
    reached, waiting = {}, [name]
    while waiting:
        if (key := waiting.pop()) in reached or not (offering := team.offerings.get(key)):
            continue
        reached[key] = offering.model_dump(mode="json")
        if isinstance(offering, Agent):
            model = team.models.get(offering.model)
            reached[key]["model"] = model and model.use
            waiting += offering.delegates
        else:
            waiting += [step.agent for step in offering.steps.values()]
    return digest(reached)[:12]
