"""Running a batch. Run again with the same results file, it goes on where it stopped."""

import json
import uuid
from collections import Counter
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic_core import to_json
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from shoal.actors.spec.failure import Cause, ShoalError
from shoal.actors.spec.values import Json, digest
from shoal.batching import run_rows
from shoal.cli.batch_file import Row
from shoal.client import Client


class BatchRun:
    def __init__(self, rows: list[Row], results: Path, text: str, request: dict[str, Any]) -> None:
        if results.suffix.lower() in (".csv", ".tsv"):
            # A spreadsheet would split the lines, and run a model's "=..." as a formula.
            message = f"Results are JSON Lines; name them {results.with_suffix('.jsonl')}."
            raise ShoalError(message, Cause.INVALID)
        self._results = results
        self._text = text
        self._request = request
        seen: Counter[str] = Counter()
        self._rows: dict[str, Row] = {}
        """By message id. It comes from the row's content, so rows can be added or moved."""
        batch_id = self._batch_id()
        files = {name: sha256(it).hexdigest() for name, it in request["files"].items()}
        shared = digest([batch_id, request["to"], request["context_id"], text, files])
        for row in rows:
            content = digest([shared, row.text, row.input])
            seen[content] += 1
            self._rows[f"{content}-{seen[content]}"] = row
        self._done = self._completed()

    async def run(self, client: Client) -> Counter[str]:
        """Gives the number of rows in each state, once each is over or wants a person."""
        console = Console(stderr=True)
        with Progress(
            *Progress.get_default_columns(), MofNCompleteColumn(), console=console
        ) as bar:
            left = [id for id in self._rows if id not in self._done]
            task = bar.add_task(
                "jobs", total=len(self._rows), completed=len(self._rows) - len(left)
            )

            async def run(message_id: str) -> None:
                self._done[message_id] = await self._run_row(client, message_id)
                bar.advance(task)

            try:
                await run_rows(run, left)
            finally:
                self._save()
        return Counter(self._done[id]["state"] for id in self._rows)

    async def _run_row(self, client: Client, message_id: str) -> dict[str, Json]:
        row = self._rows[message_id]
        text = "\n\n".join(filter(None, [self._text, row.text]))
        given = {"input": row.input} if row.input is not None else {}
        try:
            job = await client.enqueue(text, **self._request | given, message_id=message_id)
        except ShoalError as error:
            if error.cause is Cause.UNAVAILABLE:
                raise
            return {"message_id": message_id, "state": "rejected", "error": str(error)}
        status = await job.wait()
        outcome = {"output": status.output, "error": status.error and status.error.message}
        return {"message_id": message_id, "id": job.id, "state": status.state.value, **outcome}

    def _completed(self) -> dict[str, dict[str, Json]]:
        try:
            lines = filter(bytes.strip, self._results.read_bytes().splitlines())
            earlier = map(json.loads, lines)
            return {it["message_id"]: it for it in earlier if it["state"] == "completed"}
        except (ValueError, KeyError, TypeError):
            message = f"{self._results} has a line that is not a result. Remove that line."
            raise ShoalError(message, Cause.INVALID) from None

    def _batch_id(self) -> str:
        marker = self._results.with_name(f".{self._results.name}.batch")
        try:
            if not self._results.exists():
                marker.write_text(uuid.uuid4().hex)
                self._results.touch()
            return marker.read_text()
        except OSError as error:
            problem = "is not the results of a batch" if self._results.exists() else error.strerror
            message = f"{self._results}: {problem}. Choose another --results."
            raise ShoalError(message, Cause.INVALID) from None

    def _save(self) -> None:
        draft = self._results.with_name(f".{self._results.name}.new")
        finished = ((id, row) for id, row in self._rows.items() if id in self._done)
        draft.write_bytes(
            b"".join(to_json(self._done[id] | {"line": row.line}) + b"\n" for id, row in finished)
        )
        draft.replace(self._results)
