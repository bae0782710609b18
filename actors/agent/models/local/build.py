"""Builds the default model: download, convert, and only then give the file its name."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from rich.filesize import decimal

from shoal.actors.agent.models.local.convert import convert
from shoal.actors.agent.models.local.download import Download
from shoal.actors.agent.models.local.progress import progress
from shoal.actors.spec.failure import ShoalError

REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
FILES = (
    "config.json",
    "tokenizer.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
)
CONVERTED_SHARE = 1 / 3
"""The most that the GGUF file takes, as a share of its source."""
ELSEWHERE = "Set SHOAL_CACHE to keep it in another folder."


def build(weights: Path) -> None:
    try:
        weights.parent.mkdir(parents=True, exist_ok=True)
        with _only_builder(weights):
            if not weights.exists():
                _download_and_convert(weights)
    except OSError as error:
        raise ShoalError(
            f"Cannot write the local model to {weights.parent}: {error.strerror or error}."
            f" {ELSEWHERE}"
        ) from None


@contextmanager
def _only_builder(weights: Path) -> Iterator[None]:
    lock = FileLock(weights.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("Waiting for another process that is preparing the local model.", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _download_and_convert(weights: Path) -> None:
    work = weights.with_suffix(".partial")
    work.mkdir(exist_ok=True)
    converted = work / "converted"
    converted.unlink(missing_ok=True)
    downloads = [Download.of(REPOSITORY, name, work) for name in FILES]
    _download(downloads, weights.parent)
    config, tokenizer, *shards = (download.path for download in downloads)
    convert(config, tokenizer, shards, converted)
    with converted.open("rb+") as file:
        os.fsync(file.fileno())
    converted.replace(weights)
    shutil.rmtree(work)


def _download(downloads: Sequence[Download], folder: Path) -> None:
    total = sum(download.size for download in downloads)
    done = sum(download.bytes_on_disk for download in downloads)
    needed = total - done + int(total * CONVERTED_SHARE)
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise ShoalError(
            f"Preparing the local model needs {decimal(needed)} of disk, and {folder} has"
            f" {decimal(free)} free. {ELSEWHERE}"
        )
    print(f"Preparing the local model in {folder}. This happens once.", file=sys.stderr)
    with progress(f"Downloading {REPOSITORY}", total, done) as advance:
        for download in downloads:
            download.finish(advance)
