"""The fix loop. The tests' exit code decides when it ends, and no model does."""

import re

import shoal

MAX_FIXES = 3
LOG_CHARS = 800


async def test_and_fix(task: shoal.Task) -> dict[str, object]:
    code, tests = unfenced(task.needs["code"]), unfenced(task.needs["tests"])
    await task.tool("files.write", path="test_solution.py", text=tests)
    for fixes in range(MAX_FIXES + 1):
        await task.tool("files.write", path="solution.py", text=code)
        passed, log = await run_tests(task)
        if passed or fixes == MAX_FIXES:
            break
        request = (
            f"{task.needs['requirements']}\n\nsolution.py:\n{code}\nIts tests fail:\n{log}\n"
            "Fix solution.py. Answer with one Python code block."
        )
        code = unfenced(await task.call("coder", request))
    return {"passed": passed, "fixes": fixes, "log": log}


async def run_tests(task: shoal.Task) -> tuple[bool, str]:
    # Code that never ends is one more failure to fix.
    run = await task.tool("execute", command="timeout -v 30 python -m unittest test_solution")
    log = run.get("stderr", "")
    # Python 3.11 also exits with 0 when it finds no test.
    return run["exit_code"] == 0 and bool(re.search(r"^Ran [1-9]", log, re.M)), log[-LOG_CHARS:]


def unfenced(answer: str) -> str:
    block = re.search(r"^```\w*\n(.*?)^```", answer, re.DOTALL | re.MULTILINE)
    return block[1] if block else answer
