"""YAML as mappings that know their lines, and whose scalars stay as they were typed."""

import re
from collections.abc import Callable
from typing import Any

import yaml

from vllm_preflight.errors import InputError
from vllm_preflight.scan.found import unknown

TEMPLATE = re.compile(r"\{\{-?\s*[.$a-zA-Z_/(].*?\}\}|\{%.*?%\}")


class Node(dict[str, Any]):
    """Its accessors give nothing, rather than fail, where a value has another shape."""

    def __init__(self, line: int = 1) -> None:
        self.line = line
        self.lines: dict[str, int] = {}

    def text(self, key: str) -> str:
        value = self.get(key)
        return value if isinstance(value, str) else ""

    def child(self, *keys: str) -> "Node":
        value = self.get(keys[0])
        node = value if isinstance(value, Node) else Node(self.line)
        return node.child(*keys[1:]) if keys[1:] else node

    def listed(self, key: str) -> list[Any]:
        value = self.get(key)
        return value if isinstance(value, list) else [] if value is None else [value]

    def children(self, key: str) -> list["Node"]:
        return [item for item in self.listed(key) if isinstance(item, Node)]

    def words(self, key: str) -> list[str]:
        return [item if isinstance(item, str) else unknown(key) for item in self.listed(key)]

    def line_of(self, *keys: str) -> int:
        return next((self.lines[key] for key in keys if key in self.lines), self.line)


def without_templates(text: str) -> tuple[str, bool]:
    """Helm's and Jinja's values become unknown. Also says whether whole lines were templates."""
    lines, dropped = [], False
    for line in text.split("\n"):
        alone = bool(line.strip()) and not TEMPLATE.sub("", line).strip()
        lines.append("" if alone else TEMPLATE.sub(unknown("..."), line))
        dropped |= alone
    return "\n".join(lines), dropped


def load(text: str, scalar: Callable[[str], str] = str) -> list[Node]:
    made: dict[int, Any] = {}

    def convert(node: yaml.Node) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else scalar(node.value)
        if id(node) not in made:
            made[id(node)] = None
            is_list = isinstance(node, yaml.SequenceNode)
            made[id(node)] = list(map(convert, node.value)) if is_list else mapping(node)
        return made[id(node)]

    def mapping(node: yaml.Node) -> Node:
        found = Node(node.start_mark.line + 1)
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                found[key.value], found.lines[key.value] = convert(value), key.start_mark.line + 1
        for base in found.children("<<"):
            for key in base.keys() - found.keys():
                found[key], found.lines[key] = base[key], base.lines[key]
        found.pop("<<", None)
        return found

    try:
        # The C loader has no limit on nesting, and would crash the process.
        roots = list(yaml.compose_all(text, yaml.SafeLoader))
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        place = f" on line {mark.line + 1}" if mark else ""
        raise InputError(
            f"it is not YAML: {getattr(error, 'problem', 'bad character')}{place}"
        ) from None
    return [node for node in map(convert, roots) if isinstance(node, Node)]
