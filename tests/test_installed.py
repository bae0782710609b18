"""Shoal as a user gets it: installed outside the checkout, and on the real local model."""

import json
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import pytest

from shoal.testing import call
from tests.harness import cli

CHECKOUT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv"]
REQUEST = "Count last week's orders and write a trend report"

pytestmark = pytest.mark.full


def first_tool_then_its_result(request):
    if request.results:
        return " ".join([request.text, *request.results])
    return (
        call("load_skill", name="trend-report")
        if "load_skill" in request.tools
        else call(request.tools[0])
    )


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_orders_example_runs_from_an_installed_copy(source, tmp_path, model):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, **options)

    package = f"shoal @ git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        run("git", "clone", "-q", CHECKOUT, "clone")  # so that nothing is built in the checkout
        run(*UV, "build", "-q", "--wheel", "-o", "dist", "clone")
        [package] = (tmp_path / "dist").glob("*.whl")
    run(*UV, "venv", "-q", "--python", sys.executable, "venv")
    constraints = "-c", CHECKOUT / "constraints.txt"
    run(*UV, "pip", "install", "-q", "--compile-bytecode", "-p", "venv", *constraints, package)

    model.script, shoal = first_tool_then_its_result, tmp_path / "venv" / "bin" / "shoal"
    run(
        shoal,
        "init",
        "d",
        "--example",
        "orders",
        "--model",
        "openai:test",
        stdin=subprocess.DEVNULL,
    )
    assert (tmp_path / "d" / ".gitignore").exists()
    env = os.environ | {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "test"}
    done = run(shoal, "run", "d", REQUEST, "--to", "weekly", "--json", env=env)
    assert "Kettle" in json.loads(done.stdout)["output"]


def test_the_real_models_report_matches_the_database(tmp_path):
    cli("init", tmp_path, "--example", "orders")
    prepared = subprocess.run([sys.executable, "-m", "shoal", "check", tmp_path], check=False)
    assert prepared.returncode == 0
    report = cli("run", tmp_path, REQUEST, "--to", "weekly").stdout
    with closing(sqlite3.connect(tmp_path / "sample_orders.db")) as database:
        monday = date.today() - timedelta(days=date.today().weekday() + 7)

        def orders(weeks_ago, product="%"):
            start = monday - timedelta(weeks=weeks_ago)
            where = "day >= ? AND day < date(?, '+7 days') AND product LIKE ?"
            count = f"SELECT count(*) FROM orders WHERE {where}"
            return database.execute(count, (str(start), str(start), product)).fetchone()[0]

        totals = [orders(0), round(100 * (orders(0) / orders(1) - 1)), orders(1)]
        movers = [orders(ago, product) for product in ("Kettle", "Grinder") for ago in (1, 0)]
    assert [int(figure) for figure in re.findall(r"\d+", report)] == totals + movers
    assert report.index("Kettle") < report.index("Grinder")
