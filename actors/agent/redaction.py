"""`redact:` fields, taken out of results, out of JSON given as text, and out of errors."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import translate

from pydantic_core import from_json

from shoal.actors.spec.values import Json

REDACTED = "[redacted]"

_LABEL = re.compile(
    r"""(["'])(?P<quoted>[^"'\n]{1,100}?)\\*\1\s*:\s*"""
    r"""|(?<![\w-])(?P<bare>[\w-]{1,100}+)[ \t]*[:=]\s*"""
)
_STRING = r"""(?:"(?:[^"\\]|\\.?)*+(?:"|\Z)|'(?:[^'\\]|\\.?)*+(?:'|\Z))"""
_SCALAR = re.compile(_STRING + r"|(?:[-+.\deE]++|true|false|null)(?=\s*[,}\]])|[^\n]*", re.DOTALL)
_BRACKET = re.compile(_STRING + r"|(?P<open>[\[{])|(?P<close>[\]}])", re.DOTALL)


class Redactor:
    """A field is found by its name, in any case and at any depth. `a.b` stands for every `b`."""

    def __init__(self, fields: Iterable[str]) -> None:
        names = (translate(name) for it in fields for name in (it, it.rpartition(".")[2]))
        self._is_secret = re.compile("|".join(names) or "(?!)", re.IGNORECASE).match

    def value(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {k: REDACTED if self._is_secret(k) else self.value(v) for k, v in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def text(self, text: str) -> str:
        if text.lstrip().startswith(("{", "[", '"')):
            with suppress(ValueError):
                if (cleaned := self.value(parsed := from_json(text))) != parsed:
                    return json.dumps(cleaned, ensure_ascii=False)
        return self._prose(text)

    def _prose(self, text: str) -> str:
        """JSON that is cut short or set among words, Python's repr, and `name: value` lines."""
        pieces, copied, position = [], 0, 0
        while label := _LABEL.search(text, position):
            position = label.start() + 1
            if self._is_secret(label["bare"] or _unescaped(label["quoted"])):
                pieces += [text[copied : label.end()], f'"{REDACTED}"']
                copied = position = _end_of_value(text, label.end())
        return "".join([*pieces, text[copied:]])


def _unescaped(name: str) -> str:
    return re.sub(r"\\+u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), name)


def _end_of_value(text: str, start: int) -> int:
    """After a backslash it is unclear which quote ends a string, so the rest of the line goes."""
    end = _apparent_end(text, start)
    if text.find("\\", start, end) < 0:
        return end
    return len(text) if (newline := text.find("\n", end)) < 0 else newline


def _apparent_end(text: str, start: int) -> int:
    if not text.startswith(("{", "["), start):
        scalar = _SCALAR.match(text, start)
        assert scalar
        return scalar.end()
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += bool(token["open"]) - bool(token["close"])
        if not depth:
            return token.end()
    return len(text)
