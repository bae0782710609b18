"""The dashboard, in Chromium."""

import json
import random
import re
import shutil

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from shoal.testing import call
from tests.harness import PATIENCE_S, outcome, unique, until

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
MARKUP = '<img src="x" onerror="document.title=1"><script>document.title=1</script><b id="made">'
LONG_ID = 2**63 - 1

expect.set_options(timeout=PATIENCE_S * 1000)
full = pytest.mark.full


@pytest.fixture(scope="module")
async def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on PATH."
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
async def stranger(browser, shop):
    """A page that is not signed in. A script's error or a breach of the policy fails the test."""
    faults = []
    async with await browser.new_context(base_url=f"{shop.url}/ui/") as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        page = await context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert not faults


@pytest.fixture
async def page(stranger, team):
    issued = json.loads(await team.wire.request("POST", "/api/sign-in-codes"))
    await stranger.goto(f"/ui#code={issued['code']}")
    await expect(heading(stranger)).to_have_text("Jobs")
    return stranger


def heading(page):
    return page.get_by_role("heading", level=1)


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(page, name):
    return page.get_by_role("treeitem", name=re.compile(f"^{re.escape(name)},"))


async def press(scope, name):
    await scope.get_by_role("button", name=name, exact=True).click()


async def shows_state(page, state):
    await expect(page.get_by_role("status", name="State")).to_have_text(state)


async def submit(page, to, text="", given=""):
    await page.get_by_role("link", name="Submit", exact=True).click()
    await expect(heading(page)).to_have_text("Submit a job")
    await page.get_by_role("combobox").select_option(to)
    await page.get_by_label("Request").fill(text)
    await page.get_by_label("Input, as JSON").fill(given)
    await press(page, "Submit job")


async def inbox_card(page, job):
    await page.goto("#/inbox")
    return page.locator(f'section[data-key="{job.id}"]')


def test_files_are_public_and_under_a_strict_policy(shop):
    with httpx.Client(base_url=shop.url, follow_redirects=True, trust_env=False) as http:
        index, script, missing = map(http.get, ("/ui", "/ui/main.js", "/ui/auth.py"))
    assert "<title>Shoal</title>" in index.text
    assert index.headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in index.headers["content-security-policy"]
    assert script.headers["content-type"].startswith("text/javascript")
    assert missing.status_code == 404


async def test_serve_prints_a_link(shop):
    link = re.escape(shop.url) + r"/ui/#code=code_[\w-]{32}"
    assert await until(lambda: re.search(link, shop.output.read_text()))


@full
async def test_a_link_signs_in_once_and_signing_out_revokes(stranger, shop):
    page, link = stranger, shop.cli("ui").stdout.strip()
    await page.goto(link)
    await expect(heading(page)).to_have_text("Jobs")
    assert "code" not in page.url
    token = await page.evaluate("localStorage['shoal-token']")

    await press(page, "Sign out")
    await until(lambda: page.evaluate("localStorage.length === 0"))
    await expect(heading(page)).to_have_text("Sign in")
    await page.goto(link)
    await expect(page.get_by_role("alert")).to_contain_text("wrong, used or too old")
    await page.get_by_label("Token").fill(token)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("unknown, revoked or expired")

    await page.get_by_label("Token").fill(shop.token)
    await page.keyboard.press("Enter")
    await expect(heading(page)).to_have_text("Jobs")
    assert await page.evaluate("localStorage.length") == 0


@full
async def test_a_submitted_workflow_is_watched_to_its_end_and_forked(page, shop):
    await submit(page, "uneven", given="{gate")
    await expect(page.get_by_role("alert")).to_contain_text("The input must be JSON")
    await submit(page, "uneven", given=json.dumps({"gate": (gate := unique())}))
    steps = region(page, "Steps of uneven")
    await expect(steps.get_by_role("button", name="after")).to_contain_text("completed")
    await expect(steps.get_by_role("button", name="slow")).to_contain_text("running")

    shop.open_gate(gate)
    await shows_state(page, "completed")
    critical = page.get_by_role("treeitem", name="on the critical path")
    await expect(critical).to_contain_text(["uneven", "slow"])
    await expect(critical).to_have_count(2)

    await steps.get_by_role("button", name="after").click()
    await expect(region(page, "Task")).to_contain_text("From quick")
    original = page.url.partition("?")[0]
    await press(page, "Fork from here")
    await expect(page).not_to_have_url(re.compile(re.escape(original)))
    await shows_state(page, "completed")


@full
async def test_the_form_shows_the_chosen_agents_input_schema(page):
    await page.goto("#/submit")
    given = page.get_by_label("Input, as JSON")
    await page.get_by_role("combobox").select_option("blocking")
    await expect(given).to_have_accessible_description(re.compile(r'"required": \[ "gate" \]'))
    await page.get_by_role("combobox").select_option("script")
    await expect(given).to_have_accessible_description("")


@full
async def test_questions_are_answered_in_the_inbox_and_on_the_job(page, team):
    job = await team.submit("interview", to="script")
    card = await inbox_card(page, job)
    await card.get_by_label("Your answer").fill("the first")

    # What is typed, and the focus, outlive the arrival of another job.
    other = await team.submit("interview", to="script")
    await expect(page.locator(f'section[data-key="{other.id}"]')).to_be_visible()
    await other.cancel()
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(card).to_contain_text("Which shop?")

    await page.goto(f"#/jobs/{job.id}")
    asked = region(page, "Waiting for you")
    await asked.get_by_label("Your answer").fill(f"[{LONG_ID}]")
    await asked.get_by_label("As JSON").check()
    await press(asked, "Answer")
    assert await job.result() == ["the first", [LONG_ID]]
    await shows_state(page, "completed")


@full
async def test_approvals_are_edited_or_rejected(page, team, shop):
    job = await team.submit("refunds", to="script", input=[LONG_ID, 7])
    forms = (await inbox_card(page, job)).locator("form")
    long = forms.filter(has_text=f'"amount":{LONG_ID}')
    arguments = await long.get_by_label("Arguments").input_value()
    assert json.loads(arguments) == {"tag": job.id, "amount": LONG_ID}
    await long.get_by_label("Arguments").fill(arguments.replace(str(LONG_ID), str(LONG_ID - 1)))
    await press(long, "Approve")

    short = forms.filter(has_text='"amount":7')
    await expect(forms).to_have_count(1)
    await short.get_by_role("button", name="Approve").dispatch_event("click", {"detail": 2})
    await short.get_by_label("Reason to reject").fill("too late")
    await page.keyboard.press("Enter")  # like a double click's second half, it must not approve
    await press(short, "Reject")
    assert "too late" in (await job.result())[1]
    assert shop.lines(job.id) == [str(LONG_ID - 1)]


@full
async def test_a_budget_is_topped_up(page, team, model):
    job = await team.submit("think hard", to="script", tokens=1)
    await press(await inbox_card(page, job), "Top up")
    assert await job.result() == "ok"


@full
async def test_a_job_is_canceled_and_retried(page, shop):
    await submit(page, "script", f"linger {(gate := unique())}")
    await expect(row(page, "script")).to_have_accessible_name(re.compile("running"))
    await press(page, "Cancel job")
    await shows_state(page, "canceled")
    shop.open_gate(gate)
    await press(page, "Retry")
    await shows_state(page, "completed")
    await expect(region(page, "Task")).to_contain_text("alive")


@full
async def test_markup_from_callers_and_models_stays_text(page, team, model):
    async def stays_text(scope):
        await expect(scope).to_contain_text(MARKUP)
        await expect(page.locator("main img, main script, #made")).to_have_count(0)

    model.script = [call("till_refund", tag=MARKUP, amount=1), MARKUP]
    job = await team.submit(MARKUP, to="assistant")
    await stays_text(page.locator(f'tr[data-key="{job.id}"]'))
    await stays_text(card := await inbox_card(page, job))
    await press(card, "Reject")
    await job.result()

    await page.goto(f"#/jobs/{job.id}")
    await stays_text(heading(page))
    await shows_state(page, "completed")
    last_turn = region(page, "Task").locator("details", has_text="model").last
    await last_turn.locator("summary").click()
    await stays_text(last_turn)


@full
async def test_attached_files_come_back_unchanged(page, team):
    attached = {"notes #1.txt": "\ufeffé\r\n".encode(), "dump.bin": bytes(range(256))}
    await page.goto("#/submit")
    await page.get_by_label("Files").set_input_files(
        [{"name": name, "mimeType": "", "buffer": it} for name, it in attached.items()]
    )
    await submit(page, "script", "say filed")
    await shows_state(page, "completed")
    await page.locator("summary", has_text="Files").click()
    for name, content in attached.items():
        async with page.expect_download() as download:
            await press(page, name)
        assert (await (await download.value).path()).read_bytes() == content
    stored = json.loads(await team.wire.get(f"/api/jobs/{page.url.rpartition('/')[2]}/files"))
    assert stored["notes #1.txt"]["text"] == "\ufeffé\r\n"


@full
async def test_a_job_of_5000_tasks_draws_few_rows_and_is_walked_by_keyboard(page, team):
    items = [f"say {number}" for number in range(4999)] + ["fail at last"]
    status = await outcome(team, to="spread", input={"items": items})
    await page.goto(f"#/jobs/{status.id}")
    await shows_state(page, "failed")
    await expect(region(page, "Steps of spread")).to_contain_text("4,999 of 5,000")
    assert await page.get_by_role("treeitem").count() < 100

    await page.get_by_role("tree").focus()
    for key in ("End", "ArrowUp", "ArrowUp"):
        await page.keyboard.press(key)
    await expect(row(page, "items[4999]")).to_be_in_viewport()
    await expect(region(page, "Task")).to_contain_text("ValueError: at last")

    await page.get_by_label("Show").select_option("Failed")
    await expect(page.get_by_role("treeitem")).to_have_count(3)


@full
async def test_any_plan_is_laid_out_with_its_arrows_pointing_right(page):
    lay_out = """async ([steps, focus]) => {
        const { layOut } = await import("./job/layout.js");
        return layOut(new Map(steps), focus).columns.flat().filter((it) => it.isStep)
            .map((it) => [it.name, it.column, it.row, it.from.map((from) => from.name)]);
    }"""
    chance = random.Random(1)
    for size in (1, 8, 60, 5000):
        names = [f"s{number}" for number in range(size)]
        needs = {it: chance.sample(names[:n], min(n, n % 4)) for n, it in enumerate(names)}
        steps = [[name, {"needs": needs[name]}] for name in chance.sample(names, size)]
        boxes = await page.evaluate(lay_out, [steps, names[-1]])
        columns = {name: column for name, column, _, _ in boxes}
        assert names[-1] in columns
        assert len({(column, row) for _, column, row, _ in boxes}) == min(size, 60)
        for name, column, _, arrows in boxes:
            assert set(arrows) == columns.keys() & needs[name]
            assert all(columns[need] < column for need in arrows)


@full
async def test_jobs_are_filtered_and_paged_and_the_team_is_counted(page, team):
    oldest = await outcome(team, "fail first", to="deputy")
    await team.map(["fail later"] * 50, to="deputy")
    await page.get_by_label("State").select_option("failed")
    await page.locator("select[name=to]").select_option("deputy")
    await expect(page.locator("tbody tr", has_text="fail later")).to_have_count(50)
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator("tbody tr").first).to_have_attribute("data-key", oldest.id)

    await page.get_by_role("link", name="Team").click()
    failed = json.loads(await team.wire.get("/api/stats"))["agents"]["deputy"]["failed"]
    cells = region(page, "Agents").get_by_role("row", name="deputy").get_by_role("cell")
    await expect(cells.nth(6)).to_have_text(f"{failed:,}")
