"""Turns the tree into values. What a key expects decides what its text means."""

import re
from collections.abc import Mapping

from pydantic_core import from_json

from shoal.actors.spec.checks import KeyPath, Problem
from shoal.actors.spec.loading.shapes import Shape
from shoal.actors.spec.loading.source import Node
from shoal.actors.spec.loading.variables import Expansion, names_a_variable
from shoal.actors.spec.values import Json

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_NULLS = ("null", "Null", "NULL", "~")
_BOOLEANS = {"true": True, "false": False}
SWITCHES = _BOOLEANS | {"yes": True, "no": False, "on": True, "off": False}
# These must equal a name that is written in the file, so they can carry no secret.
_STEP_KEYS_THAT_NAME = ("agent", "needs", "on_failure")


class Reading:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.variables: dict[KeyPath, set[str]] = {}
        self.server_builtins: Mapping[str, str] = {}

    def value(self, node: Node, shape: Shape, path: KeyPath = ()) -> Json:
        if isinstance(node.value, dict):
            return {key: self.value(it, shape[key], (*path, key)) for key, it in node.value.items()}
        if isinstance(node.value, list):
            return [self.value(it, shape[at], (*path, at)) for at, it in enumerate(node.value)]
        if node.bare and not node.value:
            return self._empty(shape, path)
        if "${" not in node.value:
            return self._bare(node.value, shape, path) if node.bare else node.value
        text = self._expand(node.value, path)
        if not text and node.value.endswith(":-}") and "null" in shape.kinds:
            return None
        return _typed(text, shape) if node.bare else text

    def _empty(self, shape: Shape, path: KeyPath) -> Json:
        if not shape.kinds or not shape.kinds <= {"array", "object"}:
            self.problems.append(Problem(path, "the value is missing; give one or remove the key"))
            return None
        return {} if "object" in shape.kinds else []

    def _bare(self, text: str, shape: Shape, path: KeyPath) -> Json:
        is_word_in_list = isinstance(path[-1], int) and "string" in shape.kinds
        if text in _NULLS and not is_word_in_list:
            return None
        value = _typed(text, shape)
        loses_a_zero = isinstance(value, float) and re.fullmatch(r".*\.\d+0", text)
        if loses_a_zero and not shape.kinds and any(isinstance(key, int) for key in path):
            message = f'write {value} for the number or "{text}" for the text'
            self.problems.append(Problem(path, message))
        return value

    def _expand(self, text: str, path: KeyPath) -> str:
        if _is_stored(path) and names_a_variable(text):
            message = (
                "a step is stored with each job, so it cannot hold a variable; pass the value as"
                " the job's input and write {{ input.NAME }}, or write $${ for a literal ${"
            )
            self.problems.append(Problem(path, message))
            return text
        expansion = Expansion(self.server_builtins if path[0] == "mcpServers" else {})
        text = expansion.of(text)
        self.variables[path] = expansion.names
        self.problems += [Problem(path, mistake) for mistake in expansion.mistakes]
        return text


def _is_stored(path: KeyPath) -> bool:
    match path:
        case ("workflows", _, "steps", _, key, *_):
            return key not in _STEP_KEYS_THAT_NAME
    return False


def _typed(text: str, shape: Shape) -> Json:
    words = SWITCHES if "boolean" in shape.kinds else {} if shape.kinds else _BOOLEANS
    if text.lower() in words:
        return words[text.lower()]
    takes_numbers = not shape.kinds or shape.kinds & {"integer", "number"}
    return from_json(text) if takes_numbers and _NUMBER.fullmatch(text) else text
