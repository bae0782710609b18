"""`.env` files."""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream

from shoal.actors.spec.loading.source import read_text, refusal
from shoal.actors.spec.loading.variables import Expansion

MAX_VARIABLE_CHARS = 100_000
"""Linux starts no process that has a variable over 128 KB."""
MAX_ENV_CHARS = 2**20

_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")


def load_env(file: Path) -> None:
    """The environment's own values win."""
    if file.is_file():
        os.environ.update(read_env(file, os.environ))


def read_env(file: Path, winners: Mapping[str, str] = {}) -> dict[str, str]:
    """dotenv's own expansion would empty an unset name, and change a single-quoted password."""
    values: dict[str, str] = {}
    visible, size = ChainMap(dict(winners), values, dict(os.environ)), 0
    for binding in parse_stream(StringIO(read_text(file))):
        source = binding.original.string
        line = binding.original.line + source.removesuffix(source.lstrip()).count("\n")
        if binding.error or "=" in (binding.key or ""):
            raise refusal(file, line, "expected NAME=value, with any quotes closed")
        if binding.key is None or binding.value is None or binding.key in winners:
            continue
        expansion = Expansion({}, visible)
        value = binding.value if _SINGLE_QUOTED.match(source) else expansion.of(binding.value)
        if expansion.mistakes:
            # Its message would name part of the value, which may be a password.
            raise refusal(
                file,
                line,
                "a ${...} here names no variable that is set; set it above, or put the value in"
                " single quotes to keep it as it is",
            )
        if len(value) > MAX_VARIABLE_CHARS or (size := size + len(value)) > MAX_ENV_CHARS:
            limit = f"{MAX_VARIABLE_CHARS:,} characters, or {MAX_ENV_CHARS >> 20} MB for all"
            raise refusal(file, line, f"the value is over the limit of {limit}")
        values[binding.key] = value
    return values
