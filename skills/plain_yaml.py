"""YAML whose values are JSON's: `no`, `007`, `12:30` and dates stay text."""

import re
from collections.abc import Iterable

import yaml

from shoal.skills.errors import SkillError

MAX_YAML_NESTING = 20
MAX_YAML_ALIASES = 20


class JsonLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {}


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]{0,99})",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?",
    "merge": "<<",
}.items():
    JsonLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None
    )


def check_bounds(source: str, what: str) -> None:
    """Looks at the flat stream of events, before anything recurses into the document."""
    depth = aliases = 0
    for event in yaml.parse(source, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if depth > MAX_YAML_NESTING:
            raise SkillError(f"{what} is nested more than {MAX_YAML_NESTING} deep")
        if aliases > MAX_YAML_ALIASES:
            raise SkillError(f"{what} has more than {MAX_YAML_ALIASES} YAML aliases")


def repeated_key(root: yaml.Node | None) -> yaml.Node | None:
    """A key that its mapping has had before. YAML would keep only the later value."""
    pending, visited = [root], set()
    while pending:
        if (node := pending.pop()) in visited:
            continue
        visited.add(node)
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            firsts: dict[str, yaml.Node] = {}
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode) and firsts.setdefault(key.value, key) != key:
                    return key
                pending.append(value)
    return None


def line_of(root: yaml.Node | None, path: Iterable[str | int] = ()) -> int:
    """Of the part at the path, or of the last one on the way there."""
    node = marked = root
    for step in path:
        if isinstance(node, yaml.MappingNode):
            marked, node = next((it for it in node.value if it[0].value == step), (marked, None))
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            marked = node = node.value[step]
    return int(marked.start_mark.line) + 1 if marked else 1
