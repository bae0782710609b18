import json
import signal
import subprocess

import pytest

from shoal import ShoalError
from shoal.cli import batch
from shoal.cli.batch_file import Row, read_batch
from tests.harness import PATIENCE_S, SHOAL, unique, until

TICKETS = [("Lost, sadly", {"id": "1"}), ("行\nbreak", {"id": "2"})]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,text\n1,"Lost, sadly"\n2,"行\nbreak"\n'),
        ("a.csv", '\ufeff\r\nid;Text;\r\n1;Lost, sadly;\r\n;;\r\n2;"行\r\nbreak";\r\n\r\n'),
        ("a.CSV", 'sep=|\nid|text\n1|Lost, sadly\n2|"行\nbreak"'),
        ("a.tsv", 'id\ttext\n1\tLost, sadly\n2\t"行\nbreak"\n'),
        ("a.csv", 'id, text\n1, "Lost, sadly"\n2, "行\nbreak"\n'),
        (
            "a.jsonl",
            '\ufeff{"id": "1", "text": "Lost, sadly"}\r\n\r\n{"id": "2", "text": "行\\nbreak"}',
        ),
    ],
)
def test_a_file_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert [(row.text, row.input) for row in read_batch(tmp_path / name)] == TICKETS


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", b"id,text\n1,Lost, sadly\n", "csv:2: column 3"),
        ("a.csv", b"Tickets of May\nid,text\n1,Lost\n", "csv:1: .*no title"),
        ("a.csv", b"id,id\n1,2\n", "2 columns are named 'id'"),
        ("a.csv", b'id,text\n1,"Lost\n2,Late\n', "csv:2: .*quotes"),
        ("a.csv", "text\nd\xe9j\xe0\n".encode("latin-1"), "csv:2: .*not UTF-8"),
        ("a.csv", b"id,text\n", "no rows"),
        ("a.jsonl", b'"fine"\n{"broken\n', "jsonl:2: "),
        ("a.csv", b"\nsep=;\nid;text\n\n1;a;b\n", "csv:5: column 3"),
        ("a.csv", b"My parcel is lost\nIt came late\n", "csv:1: .*a title or a value"),
        ("a.csv", b"1001\n1002\n", "csv:1: .*a title or a value"),
        ("a.csv", b"Tickets\n\ntext\nLost\n", "csv:3: .*looks like the header"),
        ("a.csv", "text\nLost\n".encode("utf-16"), "csv:1: .*not UTF-8"),
        ("a.csv", b"", "no rows"),
        ("a.xlsx", b"PK", "save it as CSV"),
        ("a.json", b'[{"text": "a"}, {"text": "b"}]', "one job or many"),
        ("a.json", b'[\n{"text": "a"},\n{"text": "b"}\n]', "json:1: .*one JSON value a line"),
        ("a.jsonl", b'{"text": "a", "text": "b"}', "'text' twice"),
        ("a.jsonl", b'{"n": NaN}', "JSON has no NaN"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ShoalError, match=said):
        read_batch(tmp_path / name)


def test_a_single_column_has_no_separator(tmp_path):
    (tmp_path / "a.csv").write_text('Text\nLost, sadly\nLate; again\n"Both, and; more"\n')
    texts = [row.text for row in read_batch(tmp_path / "a.csv")]
    assert texts == ["Lost, sadly", "Late; again", "Both, and; more"]


async def test_a_batch_can_be_interrupted_and_run_again(shop, tmp_path):
    gate, file, results = unique(), tmp_path / "jobs.csv", tmp_path / "jobs.results.jsonl"
    file.write_text(f"text\ncharge {gate}\ncharge {gate}\nlinger {gate}\nfail always\n")
    arguments = "submit", "--batch", str(file), "--to", "script"

    def charges():
        return [log for log in shop.folder.glob("*.log") if gate in log.read_text()]

    first = subprocess.Popen([*SHOAL, *arguments], cwd=shop.folder, env=shop.env)
    await until(lambda: len(charges()) == 2)
    first.send_signal(signal.SIGINT)
    assert first.wait(PATIENCE_S) == 130

    shop.open_gate(gate)
    second = shop.cli(*arguments)
    assert second.returncode == 1 and "3 completed, 1 failed" in second.stdout
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    assert [(row["line"], row["output"]) for row in rows] == [
        (2, gate),
        (3, gate),
        (4, "alive"),
        (5, None),
    ]
    assert len(charges()) == 2


async def test_a_large_batch_has_only_some_rows_in_flight(team, tmp_path, monkeypatch):
    monkeypatch.setattr("shoal.batching.MAX_ROWS_IN_FLIGHT", 1)
    rows = [Row(line, f"say {line}", None) for line in range(3)]
    request = {"to": "script", "files": {}, "context_id": (context := unique())}
    assert await batch.BatchRun(rows, tmp_path / "out", "", request).run(team) == {"completed": 3}
    newest, middle, oldest = (await team.jobs(context_id=context)).jobs
    assert oldest.updated <= middle.created and middle.updated <= newest.created


def test_results_are_never_saved_where_a_spreadsheet_would_run_them(tmp_path):
    with pytest.raises(ShoalError, match="JSON Lines"):
        batch.BatchRun([], tmp_path / "out.CSV", "", {})
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_not_its_results_is_left_alone(shop, tmp_path):
    (file := tmp_path / "jobs.jsonl").write_text('"say a"\n')
    done = shop.cli("submit", "--batch", file, "--results", file)
    assert "not the results of a batch" in done.stderr and file.read_text() == '"say a"\n'


def test_rows_run_afresh_with_other_files_and_results_may_be_saved_again(shop, tmp_path):
    (file := tmp_path / "jobs.jsonl").write_text('"say a"\n')
    results, rules = tmp_path / "jobs.results.jsonl", tmp_path / "rules.txt"

    def job_with(text):
        rules.write_text(text)
        shop.cli("submit", "--batch", file, "--to", "script", "--file", rules).check_returncode()
        return json.loads(results.read_text())["id"]

    first = job_with("old")
    results.write_bytes(f"\ufeff{results.read_text().strip()}\r\n\r\n".encode())
    assert job_with("old") == first != job_with("new")
