"""`${VAR}`."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

# "${{ price }}" is a dollar sign and then a template.
_REFERENCE = re.compile(r"\$\$\{(?![{%#])|\$\{(?![{%#])(?P<body>[^{}]*)(?P<closed>\})?")
_BODY = re.compile(r"(?:env:)?(?P<name>[A-Za-z_]\w*)(?::-(?P<default>.*))?", re.DOTALL)
_SHORTEST_SECRET = 4


def names_a_variable(text: str) -> bool:
    return any(match["body"] is not None for match in _REFERENCE.finditer(text))


def escaped(text: str) -> str:
    """The text that expands to this one."""
    return re.sub(r"\$\{(?![{%#])", "$${", text)


@dataclass
class Expansion:
    """One value with its variables filled in, in a single pass."""

    builtins: Mapping[str, str]
    """What editors' own names, such as `workspaceFolder`, stand for."""
    variables: Mapping[str, str] = field(default_factory=lambda: os.environ)
    names: set[str] = field(default_factory=set)
    mistakes: list[str] = field(default_factory=list)

    def of(self, text: str) -> str:
        return _REFERENCE.sub(self._fill, text)

    def _fill(self, match: re.Match[str]) -> str:
        if match["body"] is None:
            return "${"
        if match["body"] in self.builtins:
            return replace(self, builtins={}).of(self.builtins[match["body"]])
        if not match["closed"] or not (body := _BODY.fullmatch(match["body"])):
            self.mistakes.append("write ${NAME} or ${NAME:-default}, or $${ for a literal ${")
            return match[0]
        name, default = body["name"], body["default"]
        self.names.add(name)
        if default is not None:
            return self.variables.get(name) or default
        if name not in self.variables:
            self.mistakes.append(
                f"the variable {name} is not set; export it, put it in .env beside the team"
                f" file, or write ${{{name}:-default}}"
            )
        return self.variables.get(name, match[0])


def conceal(message: str, names: Iterable[str]) -> str:
    """The message with the values of these variables replaced by their names."""
    for name in sorted(names, key=lambda name: -len(os.environ.get(name, ""))):
        if len(value := os.environ.get(name, "")) >= _SHORTEST_SECRET:
            # A message may quote just the start of a value, or a shortened one.
            quoted_start = f"(?<=['\"]){re.escape(value[:_SHORTEST_SECRET])}[^'\"]*"
            message = re.sub(f"{re.escape(value)}|{quoted_start}", f"${{{name}}}", message)
    return message
