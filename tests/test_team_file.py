"""team.yaml as people write it, and what they are told when it is wrong."""

import json
import os
import re
from pathlib import Path
from textwrap import dedent
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shoal.actors.spec.checks import plan_problems
from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.functions import load_function
from shoal.actors.spec.loading import load_team, team_variables
from shoal.actors.spec.plan import Plan
from shoal.actors.spec.team import Team

DOCS = Path(__file__).parents[1] / "docs"
MANUAL = (DOCS / "team-file.md").read_text(encoding="utf-8")
AGENT = "agents:\n  a:\n    description: Answers.\n"
STEPS = AGENT + "workflows:\n  w:\n    description: Works.\n    steps:\n"
SERVER = "mcpServers:\n  orders: {command: python}\n"


@pytest.fixture(autouse=True)
def private_environment():
    with mock.patch.dict(os.environ):
        yield


def write(folder, text, files=None):
    for name, content in {"team.yaml": text, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def mistakes(folder, text, files=None, **options):
    with pytest.raises(ShoalError) as caught:
        load_team(write(folder, text, files), **options)
    assert caught.value.cause is Cause.INVALID
    return str(caught.value).replace(f"{folder}/", "")


def test_one_agent_is_a_team(tmp_path, monkeypatch):
    folder = write(tmp_path / "我的 shop (2)", AGENT)
    monkeypatch.chdir(folder)
    team = load_team(Path("team.yaml"))
    assert (team.name, team.folder, team.models["default"].use) == ("我的-shop-2", folder, "local")
    assert team == load_team(folder)


def test_the_manuals_example_loads_however_it_is_saved(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
    files = {"steps.py": "def clean(task): ...", ".env": "\ufeffVLLM_KEY=k-123\r\n\r\n"}
    team = load_team(write(tmp_path, example, files))
    assert team.models["fast"].api_key.get_secret_value() == "k-123"
    assert team.workflows["weekly"].final_steps == ["report"]
    assert load_team(write(tmp_path, "\ufeff" + example.replace("\n", "\r\n\r\n"))) == team


def test_the_manual_lists_every_key():
    schema = Team.model_json_schema()
    keys = {key for it in (schema, *schema["$defs"].values()) for key in it.get("properties", ())}
    pages = "\n".join(page.read_text(encoding="utf-8") for page in DOCS.glob("*.md"))
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", pages, re.M))))
    assert keys - documented == {"folder"}


# fmt: off
MISTAKES = [
    (AGENT + "    modle: x", "4: agents.a.modle: unknown key 'modle'; did you mean 'model'?"),
    (AGENT + "folder: /x", "4: folder: unknown key"),
    (AGENT + "servers: {}", "4: servers: unknown key 'servers'; did you mean 'mcpServers'?"),
    (AGENT + "mcpServers: {s: {command: x, arg: [y]}}", "4: mcpServers.s.arg: unknown key"),
    (AGENT + "mcpServers: {s: {args: [y]}}", "4: mcpServers.s: give the `command`"),
    (AGENT + "mcpServers: gone.json", "4: mcpServers: there is no file gone.json"),
    (AGENT + "    max_turns: true", "4: agents.a.max_turns: expected a whole number"),
    (AGENT + "    max_turns: 0", "4: agents.a.max_turns: it should be greater than 0"),
    (AGENT + "    delegates: a", "4: agents.a.delegates: expected a list"),
    (AGENT + "    delegates:\n    - a\n    - aa", "6: agents.a.delegates[1]: unknown agent 'aa'"),
    (AGENT + "    model: defualt", "4: agents.a.model: unknown model 'defualt'; did you mean"),
    (AGENT + "    model:", "4: agents.a.model: the value is missing"),
    (AGENT + "    fallback: a", "4: agents.a.fallback: the fallbacks loop: a -> a"),
    (AGENT + "    replicas: {min: 3, max: 2}", "4: agents.a.replicas.max: 2 is below `min`, 3"),
    (AGENT + "    run: steps.py:go", "4: agents.a.run: 'steps.py:go' does not name a function"),
    (AGENT + "    tools: [gone:go]", "4: agents.a.tools[0]: there is no gone.py"),
    (AGENT + "    input:\n      type: strin", "5: agents.a.input.type: invalid JSON Schema"),
    (AGENT + "    input: {items: {$ref: '#/gone'}}", "4: agents.a.input: $ref '#/gone' is not"),
    (AGENT + "    input: {$schema: 'x://['}", "4: agents.a.input: invalid JSON Schema"),
    (SERVER + AGENT + "    tools: [order.*]", "6: agents.a.tools[0]: unknown MCP server 'order'"),
    (SERVER + AGENT + "    tools: [orders]", "6: agents.a.tools[0]: 'orders' is a server"),
    (SERVER + AGENT + "    tools: [orders.*]\n    approve: [refund]", "7: agents.a.approve[0]"),
    (AGENT + "models: {default: gpt}", "4: models.default: 'gpt' is not a model"),
    (AGENT + "models: {x: {use: local, fallback: y}}", "4: models.x.fallback: unknown model 'y'"),
    (AGENT + "models: {default: {use: local, fallback: x}, x: openai:m}\nlimits: {cost_per_job: 1}",
     "4: models.x: limits.cost_per_job needs this model's price"),
    (AGENT + "limits: {job_timeout: soon}", "4: limits.job_timeout: write a duration"),
    (AGENT + "name: ${UNSET}", "4: name: the variable UNSET is not set"),
    (AGENT + "description: ${A:b}", "4: description: write ${NAME}"),
    ("agents:\n  a: {}", "2: agents.a.description: this key is required"),
    ("agents:\n  a b: {description: x}", "2: agents.a b: a name has"),
    ("agents:\n  a: {description: Reads, then writes}", "2: agents.a: inside {...} a comma"),
    ("", "1: agents: this key is required"),
    ("- a", "1: expected a mapping"),
    (STEPS.replace("w:", "a:") + "      s: {agent: a}", "5: workflows.a: an agent is also named"),
    (STEPS + "      s: {agent: w}", "5: workflows.w: the workflow contains itself: w -> w"),
    (STEPS + "      s: {agent: a, needs: [t]}\n      t: {agent: a, needs: [s]}",
     "8: workflows.w.steps.s.needs: the steps need each other in a cycle: s -> t -> s"),
    (AGENT + "    description: Again.", "4: agents.a.description: the key is already on line 3"),
    (AGENT + "\tmodel: default", "4: the line is indented with a tab"),
    (AGENT + "    instructions: Fix bug #12", "4: agents.a.instructions: ' #' starts a comment"),
    (AGENT + "    instructions: Note: this", "4: invalid YAML"),
    (AGENT + '    instructions: "C:\\Users"', "4: a backslash in double quotes"),
    (AGENT + "    instructions: !!python/name:os.getcwd", "4: agents.a.instructions: ! starts"),
    (AGENT + "    instructions: a\x07", "4: remove the control character"),
    (AGENT + "    model:\xa0default\n    max_turns: 1", "4: the line has a no-break"),
    (AGENT + "    model：default\n    max_turns: 1", "4: the line has a no-break"),
    ("```yaml\n" + AGENT + "```", "1: remove the ```"),
    (AGENT + "limits: {job_timeout: 1e99}", "4: limits.job_timeout: it should be less than"),
    (AGENT + "http: {max_body: 64}", "4: http.max_body: it should be greater than"),
    (AGENT + "---\nname: b", "5: a second document"),
    (AGENT.encode() + "    instructions: café".encode("cp1252"), "4: the file is not UTF-8"),
    (AGENT.encode("utf-16"), "1: the file is not UTF-8"),
]
STEP_MISTAKES = [
    ("needs: [gone]", "needs[0]: unknown step 'gone'"),
    ("on_failure: b", "on_failure: unknown agent 'b'"),
    ("task: {{ text }} please", "task: a template that starts a value needs quotes"),
    ("task: '{{ text'", "task: the template is malformed"),
    ("task: '{{ text | nofilter }}'", "task: the template is malformed"),
    ("task: '{{ inptu.x }}'", "task: unknown name 'inptu'; did you mean 'input'?"),
    ("task: '{{ item }}'", "task: 'item' exists only"),
    ("task: '{{ needs.first }}'", "task: it reads needs.first, but the step does not need it"),
    ("task: Use ${HOME}", "task: a step is stored with each job"),
    ("each: [{key: '${HOME}'}]", "each[0].key: a step is stored with each job"),
    ("each: [3.9, 3.10]", 'each[1]: write 3.1 for the number or "3.10" for the text'),
    ("each: {a: b}", "each: expected text or a list"),
]
# fmt: on


@pytest.mark.parametrize(("text", "expected"), MISTAKES, ids=[it[1] for it in MISTAKES])
def test_a_mistake_is_named_once_with_its_line(tmp_path, text, expected):
    [line] = mistakes(tmp_path, text).splitlines()
    assert line.startswith(f"team.yaml:{expected}")


@pytest.mark.parametrize(("text", "expected"), STEP_MISTAKES)
def test_a_mistake_in_a_step(tmp_path, text, expected):
    steps = f"      first: {{agent: a}}\n      s:\n        agent: a\n        {text}\n"
    [line] = mistakes(tmp_path, STEPS + steps).splitlines()
    assert line.startswith(f"team.yaml:11: workflows.w.steps.s.{expected}")


def test_mistakes_of_every_kind_are_listed_together(tmp_path):
    text = AGENT + "    modle: x\n    max_turns: ${UNSET}\n    delegates: [b]\n    delegates: []\n"
    assert re.findall(r"^team.yaml:(\d)", mistakes(tmp_path, text), re.M) == ["4", "5", "6", "7"]


def test_a_flood_of_mistakes_is_cut_at_a_whole_line(tmp_path):
    steps = "".join(f"      s{n}: {{agent: b}}\n" for n in range(500))
    *shown, last = mistakes(tmp_path, STEPS + steps).splitlines()
    assert shown[-1].endswith("choose from a, w")
    assert last.startswith("... and more")


@pytest.mark.parametrize(
    "text",
    [
        "    model: ${KEY}",
        "    max_turns: ${KEY}",
        "    input: {type: '${KEY}'}",
        "    tools: ['${KEY}']",
        "models: {default: '${KEY}'}",
        "models: {default: {use: local, api_key: [SECRET]}}",
        "models: {default: {use: local, api_key:SECRET}}",
        'models: {default: {use: local, api_key: "SECRET}}',
    ],
)
def test_no_message_shows_a_secret(tmp_path, text):
    secret = os.environ["KEY"] = "sk-0a1b2c3d4e5f.6a7b8c9d0e1f2a3b4c5d6e7f8a9b"
    message = mistakes(tmp_path, AGENT + text.replace("SECRET", secret))
    assert secret[:8] not in message
    assert secret[-8:] not in message


def test_yamls_traps_give_the_intended_values(tmp_path):
    text = """
        description: no
        mcpServers:
          s: {command: x, args: [--port, 8080, 1.10, on, 007, 12:30, ~], replicate: yes}
        agents:
          on: &base
            description: 2027-01-02
            tools:
            input: {enum: [no, 1, 007, true, null]}
          2: {<<: *base, max_turns: 1_000}
        workflows:
          w: {description: "Costs ${{ x }}", steps: {1: {agent: on, if: no}}}
    """
    team = load_team(write(tmp_path, dedent(text)))
    assert team.description == "no"
    assert team.servers["s"].args == ["--port", "8080", "1.10", "on", "007", "12:30", "~"]
    assert team.servers["s"].replicate is True
    assert (team.agents["2"].description, team.agents["2"].max_turns) == ("2027-01-02", 1000)
    assert team.agents["on"].input == {"enum": ["no", 1, "007", True, None]}
    assert team.workflows["w"].steps["1"].if_ is False
    assert team.workflows["w"].description == "Costs ${{ x }}"


@pytest.mark.parametrize(
    "text",
    [
        "models: {default: {use: openai:m, base_url: ${BLANK}}}",
        "http: {tls: {cert: a.pem, key: a.pem, client_ca: ${BLANK}}}",
    ],
)
def test_a_blank_variable_switches_no_safeguard_off(tmp_path, text):
    os.environ["BLANK"] = ""
    assert mistakes(tmp_path, AGENT + text).endswith("it cannot be empty")


def test_variables(tmp_path):
    os.environ.update(JOBS="7", ODD="[${JOBS}]: #", BLANK="")
    text = AGENT + dedent("""
        description: ${ODD} $${JOBS} $JOBS ${BLANK:-filled} ${FROM_FILE}
        limits: {jobs: ${JOBS}, cost_per_job: ${CAP:-}}
        models: {default: {use: local, options: {seed: ${JOBS}, user: "${JOBS}"}}}
    """)
    assert team_variables(write(tmp_path, text)) == ["BLANK", "CAP", "FROM_FILE", "JOBS", "ODD"]
    team = load_team(write(tmp_path, text, {".env": "JOBS=1\nexport FROM_FILE='a b'\n"}))
    assert team.description == "[${JOBS}]: # ${JOBS} $JOBS filled a b"
    assert (team.limits.jobs, team.limits.cost_per_job) == (7, None)
    assert team.models["default"].options == {"seed": 7, "user": "7"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [("B: 2", "expected NAME="), ('B="open', "expected NAME="), ("B=x${UNSET}", "a ${...} here")],
)
def test_a_broken_env_file_names_its_line(tmp_path, line, expected):
    assert mistakes(tmp_path, AGENT, {".env": f"A=1\n\n{line}\n"}).startswith(f".env:3: {expected}")


def test_an_env_file_expands_all_but_single_quotes(tmp_path):
    os.environ["PLACE"] = "real"
    env = "PLACE=spare\nPORT_NO=80\nLINK=${PLACE}:${PORT_NO}\nPASSWORD='a${b}c'\n"
    team = load_team(write(tmp_path, AGENT + "description: ${LINK} ${PASSWORD}", {".env": env}))
    assert team.description == "real:80 a${b}c"


@pytest.mark.parametrize("switch", ["disabled: True", "disabled: yes", "enabled: false"])
def test_a_server_that_is_switched_off_needs_no_variables(tmp_path, switch):
    text = AGENT + f"mcpServers: {{s: {{url: '${{UNSET}}', {switch}}}}}"
    assert load_team(write(tmp_path, text)).servers["s"].disabled


def test_the_model_option_replaces_the_default(tmp_path):
    text = AGENT + "  b: {description: B., model: fast}\n"
    text += "models:\n  default: {use: openai:big, api_key: '${UNSET}'}\n"
    text += "  fast: {use: openai:small, fallback: default}\nplanning: {model: fast}\n"
    team = load_team(write(tmp_path, text), model="fast")
    assert (team.models["default"].use, team.models["default"].fallback) == ("openai:small", None)
    assert team.agents["b"].model == team.planning.model == "default"
    assert load_team(tmp_path, model="anthropic:x").models["default"].use == "anthropic:x"
    assert "did you mean 'fast'?" in mistakes(tmp_path, text, model="fsat")


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_a_damaged_file_loads_or_is_refused_with_a_line(tmp_path_factory, data):
    text = SERVER + STEPS + "      s: {agent: a, task: '{{ text }}', each: [1]}\nmodels: {m: local}"
    for _ in range(data.draw(st.integers(1, 3))):
        at, width = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 12))
        text = (
            text[:at]
            + data.draw(st.text("\n\t -:[]{}#&*!|>'\"$?,~a", max_size=3))
            + text[at + width :]
        )
    try:
        assert load_team(write(tmp_path_factory.getbasetemp() / "damaged", text)).agents
    except ShoalError as error:
        assert re.match(r".*team\.yaml:\d+: ", str(error))


VS_CODE = """\ufeff{
  /* two
     lines */
  "inputs": [{"id": "api-key", "type": "promptString", "password": true}],
  "servers": {
    "s": {  // ours
      "command": "${workspaceFolder}/run",
      "args": ["http://localhost//x", 1.10,],
      "envFile": "${workspaceFolder}/server.env",
      "env": {"KEY": "${input:api-key}", "WHO": "${env:WHO}", "EMPTY": "${NONE:-}"},
      "gallery": true,
    },
    "off": {"disabled": true, "url": "${UNSET}"},
  },
}"""


def test_a_vs_code_file_is_taken_as_it_is(tmp_path):
    os.environ.update(API_KEY="k", WHO="me")
    files = {"app/.vscode/mcp.json": VS_CODE, "app/server.env": "WHO=you\nMORE=1"}
    team = load_team(write(tmp_path, AGENT + "mcpServers: app/.vscode/mcp.json", files))
    server = team.servers["s"]
    assert (server.command, server.args) == (f"{tmp_path}/app/run", ["http://localhost//x", "1.10"])
    env = {name: value.get_secret_value() for name, value in server.env.items()}
    assert env == {"KEY": "k", "WHO": "me", "EMPTY": "", "MORE": "1"}
    assert team_variables(tmp_path) == ["API_KEY", "NONE", "WHO"]


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: {"mcpServers": it, "theme": "dark"}])
def test_claudes_files_are_taken_as_they_are(tmp_path, wrap):
    config = json.dumps(wrap({"s": {"command": "${CLAUDE_PLUGIN_ROOT}/run", "args": ["$BARE"]}}))
    team = load_team(write(tmp_path, AGENT + "mcpServers: p/.mcp.json", {"p/.mcp.json": config}))
    assert (team.servers["s"].command, team.servers["s"].args) == (f"{tmp_path}/p/run", ["$BARE"])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (VS_CODE, "m.json:10: mcpServers.s.env.KEY: the variable API_KEY is not set"),
        (VS_CODE.replace('"gallery":', '"gallery"'), "m.json:11: invalid JSON"),
        (VS_CODE.replace('"off"', '"s"'), "m.json:13: s: the key is already on line 6"),
        ("[" * 100_000, "m.json:1: nested deeper"),
    ],
    ids=["variable", "syntax", "twice", "deep"],
)
def test_a_mistake_in_an_mcp_file_names_that_file(tmp_path, config, expected):
    files = {"m.json": config, "server.env": ""}
    assert mistakes(tmp_path, AGENT + "mcpServers: m.json", files).startswith(expected)


def test_a_plan_is_checked_without_a_file():
    plan = Plan.model_validate({"steps": {"s": {"agent": "writr"}}})
    assert [str(problem) for problem in plan_problems(plan, ["writer"])] == [
        "steps.s.agent: unknown agent 'writr'; did you mean 'writer'?"
    ]


def test_each_team_has_its_own_modules(tmp_path):
    steps = "from parts import names\ndef who():\n    import late\n    return names.NAME, late.NAME"
    for name in "xy":
        constant = f"NAME = {name!r}"
        write(
            tmp_path / name,
            "",
            {"steps.py": steps, "parts/names.py": constant, "late.py": constant},
        )
    first = load_function("steps:who", tmp_path / "x")
    assert first() == ("x", "x")
    assert load_function("steps:who", tmp_path / "y")() == ("y", "y")
    assert load_function("steps:who", tmp_path / "x") is first
    assert load_function("json:dumps", tmp_path / "x") is json.dumps


@pytest.mark.parametrize(
    ("module", "source", "expected"),
    [
        ("steps", "def clear(): ...", "has no function 'clean'; did you mean 'clear'?"),
        ("steps", "clean = 1", "is of type int, not a function"),
        ("steps", "\nimport gone", "at steps.py:2: ModuleNotFoundError: No module named 'gone'"),
        ("steps", "\n\ndef clean(:", "at steps.py:3: SyntaxError"),
        ("steps", "raise SystemExit(2)", "at steps.py:1: SystemExit: 2"),
        ("mailbox", "def clean(): ...", "mailbox.py is shadowed by the standard module"),
        ("yaml", "def clean(): ...", "yaml.py is shadowed by the already loaded module"),
    ],
)
def test_a_function_that_cannot_be_loaded_says_why(tmp_path, module, source, expected):
    with pytest.raises(ShoalError, match=re.escape(expected)):
        load_function(f"{module}:clean", write(tmp_path, "", {f"{module}.py": source}))
