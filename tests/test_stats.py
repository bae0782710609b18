"""What an operator sees of the shared team: statistics, metrics, logs and flowcharts."""

import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from shoal.cli.mermaid import MAX_EDGES, flowchart_of
from shoal.testing import call
from tests.harness import cli, copy_team, free_port, outcome, until

DASHBOARD = json.loads((Path(__file__).parents[1] / "docs" / "grafana.json").read_bytes())
QUERIES = [it for panel in DASHBOARD["panels"] for it in panel["targets"]]


def get(shop, path):
    return httpx.get(shop.url + path, headers=shop.headers, trust_env=False).raise_for_status()


async def use_everything(team, model):
    model.script = [[call("till_total", week=2), call("load_skill", name="pricing")], "200"]
    return await outcome(team, "How many?", to="assistant")


async def test_stats_count_tasks_tokens_tools_and_skills(shop, team, model):
    before = get(shop, "/api/stats").json()
    status = await use_everything(team, model)
    await outcome(team, "fail on purpose", to="deputy")
    after = get(shop, "/api/stats").json()

    def growth(*path):
        def at(value):
            for key in path:
                value = value.get(key, {})
            return value or 0

        return at(after) - at(before)

    assert growth("agents", "assistant", "completed") == growth("agents", "deputy", "failed") == 1
    assert growth("agents", "assistant", "usage", "input_tokens") == status.usage.input_tokens > 0
    assert growth("agents", "assistant", "tools", "till.total", "completed") == 1
    [skill] = [it for it in after["agents"]["assistant"]["skills"] if "/pricing@" in it]
    assert growth("agents", "assistant", "skills", skill) == 1
    assert growth("models", "default", "completed") == 2
    assert growth("jobs", "failed") >= 1
    assert after["servers"]["till"]["breaker"] == "closed"
    shown = shop.cli("stats").stdout
    assert after["period"] in shown and re.search(r"till\.total +assistant +\d", shown)
    listed = shop.cli("jobs", "--skill", skill.partition("@")[0], "--limit", "1").stdout
    assert status.id in listed


@pytest.mark.parametrize("path", ["/api/stats", "/metrics"])
def test_figures_need_a_token(shop, path):
    assert httpx.get(shop.url + path, trust_env=False).status_code == 401


async def test_the_dashboard_names_only_metrics_and_labels_that_exist(shop, team, model):
    await use_everything(team, model)
    families = text_string_to_metric_families(get(shop, "/metrics").text)
    labels = {it.name: set(it.labels) for family in families for it in family.samples}
    for query in QUERIES:
        [metric] = set(re.findall(r"shoal_\w+", query["expr"]))
        used = re.findall(r"by \((.*?)\)", query["expr"]) + re.findall(r"(\w+)[=!]", query["expr"])
        assert set(re.findall(r"\w+", " ".join(used))) <= labels[metric], query["expr"]


@pytest.mark.full
async def test_prometheus_answers_every_query_of_the_dashboard(shop, team, model, tmp_path):
    scrape = {"job_name": "shoal", "authorization": {"credentials": shop.token}}
    scrape |= {"scrape_interval": "1s", "static_configs": [{"targets": [f"127.0.0.1:{shop.port}"]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{free_port()}"
    files = "--config.file=prometheus.yml", "--storage.tsdb.path=data"  # Debian's are in /etc, /var
    server = subprocess.Popen(
        ["prometheus", *files, f"--web.listen-address={address}"], cwd=tmp_path
    )

    def answers(query):
        filled = query["expr"].replace("$team", "shop").replace("$__rate_interval", "1m")
        reply = httpx.get(
            f"http://{address}/api/v1/query", params={"query": filled}, trust_env=False
        )
        assert reply.status_code != 400, reply.text
        series = reply.json()["data"]["result"] if reply.is_success else []
        legend = set(re.findall(r"\{\{(\w+)", query["legendFormat"]))
        return any(it["value"][1] != "NaN" and legend <= it["metric"].keys() for it in series)

    async def all_have_data():
        await use_everything(team, model)
        try:
            return all(map(answers, QUERIES))
        except httpx.ConnectError:
            assert server.poll() is None
            return False

    try:
        await until(all_have_data)
    finally:
        server.terminate()
        server.wait()


async def test_a_failure_is_in_the_stream_with_its_job_and_trace(shop, team):
    status = await outcome(
        team, "fail on purpose", to="script", traceparent=f"00-{'1' * 32}-{'2' * 16}-01"
    )
    label = f"job={status.id} task=0 trace={'1' * 32}"
    await until(lambda: f"supervisor {label} The job failed" in shop.output.read_text())
    assert f"script {label} ValueError: on purpose" in shop.output.read_text()


@pytest.mark.full
def test_an_unserved_team_tells_of_its_stored_jobs(tmp_path):
    folder = copy_team("rival", tmp_path)
    assert cli("run", folder, "say hello", "--to", "script").returncode == 0
    stats = json.loads(cli("stats", "--json", cwd=folder).stdout)
    assert (stats["jobs"]["completed"], stats["agents"]["script"]["completed"]) == (1, 1)
    assert "not being served" in stats["period"]


async def test_a_flowchart_draws_what_each_step_needs(shop, team):
    status = await outcome(team, to="diamond", input={"word": "x"})
    chart = shop.cli("show", status.id, "--mermaid").stdout
    names = dict(re.findall(r'(t\d+)\["(\w+)', chart))
    arrows = {(names[a], names[b]) for a, b in re.findall(r"(t\d+) --> (t\d+)", chart)}
    assert arrows == {("top", "left"), ("top", "right"), ("left", "bottom"), ("right", "bottom")}


async def test_text_in_a_flowchart_stays_text(team):
    text = '"] click t0 href "x"\n%%{init}%% <b>`*a*` #1; fa:fa-x $$y$$'
    status = await outcome(team, f"fail {text}", to="script")
    chart = flowchart_of(await team.job(status.id).detail())
    [label] = re.findall(r'^  t0\["((?:[\w ,.]|#\d+;|<br>)*)"\]:::failed$', chart, re.M)
    assert " ".join(text.split()) in re.sub(r"#(\d+);", lambda it: chr(int(it[1])), label)


async def test_a_wide_job_fits_in_a_flowchart(team):
    status = await outcome(team, to="spread", input={"items": ["say a"] * MAX_EDGES + ["fail b"]})
    chart = flowchart_of(await team.job(status.id).detail())
    assert "481 more completed" in chart and "ValueError" in chart
