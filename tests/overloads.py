"""Inputs past Shoal's limits, and the largest that must work. Each gets an empty folder."""

import asyncio
import resource

from shoal.actors.spec.failure import Failure, ShoalError
from shoal.actors.spec.loading import load_team
from shoal.actors.spec.schemas import schema_errors
from shoal.actors.spec.templates import evaluate, render, render_each
from shoal.actors.spec.values import plain
from shoal.cli.batch_file import read_batch
from shoal.evals.cases import read_cases
from shoal.serve.limits import check_nesting, read_body
from shoal.skills.skill import Skill

MB = 2**20
MEMORY_BYTES, CPU_S = 1536 * MB, 120
AGENT = "agents: {a: {description: x}}\n"
SKILL = "---\ndescription: x\n---\n"
ALIASES = "x0: &x0 [a]\n" + "".join(f"x{n + 1}: &x{n + 1} [{f'*x{n}, ' * 9}]\n" for n in range(12))
ROWS = [{"id": n} for n in range(100_000)]
REFUSED, ACCEPTED = {}, {}


def capped(name, folder):
    """Runs in a process of its own, and gives what the user would be told."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))
    try:
        return (REFUSED | ACCEPTED)[name][0](folder)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def refused(message):
    return lambda case: REFUSED.setdefault(case.__name__, (case, message))


def accepted(result):
    return lambda case: ACCEPTED.setdefault(case.__name__, (case, result))


def saved(file, text, size=None):
    """With `size`, it is that large but takes no disk."""
    with file.open("w") as stream:
        stream.write(text)
        stream.truncate(size)
    return file


def team(folder, text, **files):
    for name, content in files.items():
        saved(folder / f".{name}", content)
    return load_team(saved(folder / "team.yaml", AGENT + text))


def workflow(steps):
    return "workflows:\n w:\n  description: x\n  steps:\n" + "".join(f"   {it}\n" for it in steps)


def skill(folder, head=SKILL, name="notes", text="", size=None):
    saved(folder / name, text, size)
    return Skill.load(saved(folder / "SKILL.md", head), "own").bundle()


def each_item_with(text):
    *_, last = texts = render_each("{{ item }}{{ text }}", {"text": text}, range(9999))
    if isinstance(last, Failure):
        raise ShoalError.of(last)
    return texts


def read_endlessly():
    async def receive():
        return {"type": "http.request", "body": bytes(MB), "more_body": True}

    return asyncio.run(read_body(receive, b"", 64 * MB))


def doubling(levels):
    defs = {f"a{n}": {"allOf": [{"$ref": f"#/$defs/a{n + 1}"}] * 2} for n in range(levels)}
    return {"$defs": defs | {f"a{levels}": {"type": "string"}}, "$ref": "#/$defs/a0"}


def nested(levels):
    return [nested(levels - 1)] if levels else 0


@refused("team.yaml:1: .* limit of 8 MB")
def huge_team_file(folder):
    return team(folder, "#" * 9 * MB)


@refused(r"team.yaml:\d+: with its aliases")
def aliases(folder):
    return team(folder, ALIASES)


@refused("team.yaml:2: nested deeper")
def deep_team_file(folder):
    return team(folder, "x: " + "[" * MB)


@refused("nested deeper")
def deep_mcp_file(folder):
    return team(folder, "mcpServers: .mcp", mcp="[" * MB)


@refused(".env:18: the value is over")
def doubling_env(folder):
    return team(folder, "", env="X_=x\n" + "X_=${X_}${X_}\n" * 50)


@refused("over the limit of 200,000 characters")
def long_template(folder):
    return team(folder, workflow(["s: {agent: a, task: '%s'}" % ("{{1}}" * MB)]))


@refused("nested too deeply")
def deep_rule(folder):
    return team(folder, workflow(["s: {agent: a, check: ['%s']}" % ("(" * 9999)]))


@refused("5 s of CPU time")
def nested_loops(folder):
    return render(
        "{% for a in input %}{% for b in input %}{% endfor %}{% endfor %}", {"input": ROWS}
    )


@refused("limit of 32 MB")
def loop_of_text(folder):
    return render("{% for a in input %}{{ text }}{% endfor %}", {"input": ROWS, "text": "x" * MB})


@refused("limit of 256 MB")
def captured_loop(folder):
    return render(
        "{% set s %}{% for a in input %}{{ text }}{% endfor %}{% endset %}",
        {"input": ROWS, "text": "x" * MB},
    )


@refused("limit of 32 MB")
def doubling_text(folder):
    return render(
        "{% set n = namespace(s='x') %}{% for a in range(99) %}"
        "{% set n.s = n.s ~ n.s %}{% endfor %}",
        {},
    )


@refused("32 MB")
def text_times_a_number(folder):
    return evaluate("input.price * input.count", {"input": {"price": "9.99", "count": 10**10}})


@refused("limit of 32 MB")
def repeated_list(folder):
    return evaluate("[text] * 99999", {"text": "x" * MB})


@refused("10,000 bits")
def power(folder):
    return evaluate("9 ** input", {"input": 10**10})


@refused("Range too big")
def long_range(folder):
    return evaluate("range(input)", {"input": 10**10})


@refused("no number over")
def padding(folder):
    return evaluate("'x'.ljust(input)", {"input": 10**10})


@refused("32 MB")
def replace(folder):
    return evaluate("text | replace('x', text)", {"text": "x" * MB})


@refused("32 MB")
def join(folder):
    return evaluate("text | map('upper') | join(text)", {"text": "x" * 10**5})


@refused("limit of 256 MB")
def each_of_a_large_text(folder):
    return each_item_with("x" * 10 * MB)


@refused("pattern .* limit of 2 s")
def backtracking(folder):
    return schema_errors({"pattern": "^(a|aa)+$"}, "a" * 99 + "!")


@refused("2 s of CPU time")
def doubling_schema(folder):
    return schema_errors(doubling(40), "")


@refused("is not (of type|valid)")
def an_error_in_each_item(folder):
    return schema_errors(
        {"anyOf": [{"items": {"type": "string"}}, {"type": "null"}]}, [0] * 5_000_000
    )


@refused("limit of 32 MB")
def large_value(folder):
    return plain("x" * 33 * MB)


@refused("cannot be stored")
def deep_value(folder):
    return plain(nested(200))


@refused("over the limit of 64")
def endless_body(folder):
    return read_endlessly()


@refused("nested deeper than 100")
def deep_body(folder):
    return check_nesting(b"[" * 64 * MB, 100)


@refused("jsonl:1: the line is over")
def long_line(folder):
    return read_batch(saved(folder / "a.jsonl", "x" * 33 * MB, 2**33))


@refused("nested too deeply")
def deep_line(folder):
    return read_cases(saved(folder / "a.jsonl", "[" * MB))


@refused("5,000,000 lines")
def many_lines(folder):
    return read_batch(saved(folder / "a.jsonl", "\n" * 6 * MB))


@refused("20,000,000 cells")
def many_cells(folder):
    return read_batch(
        saved(folder / "a.csv", ",".join(f"c{n}" for n in range(10**5)) + "\n1" * 10**5)
    )


@refused("exceed 32 MB")
def large_skill(folder):
    return skill(folder, size=2**33)


@refused("20 YAML aliases")
def frontmatter_aliases(folder):
    return skill(folder, f"---\n{ALIASES}---\n")


@refused("20 YAML aliases")
def manifest_aliases(folder):
    return skill(folder, name="shoal.yaml", text=ALIASES)


@accepted(10**6)
def a_million_lines(folder):
    return len(read_batch(saved(folder / "a.csv", "id,text\n" + "1,Lost\n" * 10**6)))


@accepted(10 * MB)
def ten_mb_line(folder):
    return len(read_cases(saved(folder / "a.jsonl", '{"text": "%s"}' % ("x" * 10 * MB)))[0].text)


@accepted(10 * MB + 2)
def ten_mb_text(folder):
    return len(render("> {{ text | trim }}", {"text": "x" * 10 * MB}))


@accepted(len(ROWS))
def a_long_loop(folder):
    return len(render("{% for it in input %}{{ it.id % 10 }}{% endfor %}", {"input": ROWS}))


@accepted(None)
def unique_rows(folder):
    return schema_errors({"uniqueItems": True, "items": {"required": ["id"]}}, ROWS)


@accepted(5000)
def five_thousand_steps(folder):
    return len(
        team(
            folder,
            workflow(
                ["s0: {agent: a}"]
                + [
                    f"s{n + 1}: {{agent: a, needs: [s{n}], task: '{{{{ needs.s{n} }}}}'}}"
                    for n in range(4999)
                ]
            ),
        )
        .workflows["w"]
        .steps
    )
