"""A project's settings: `vllm-preflight.toml`, or `[tool.vllm-preflight]` in `pyproject.toml`."""

import os
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from vllm_preflight import discovery
from vllm_preflight.errors import InputError
from vllm_preflight.target.live import parse_pin
from vllm_preflight.textfile import read_text

OWN_FILE = "vllm-preflight.toml"
TABLES = ("vllm-preflight", "vllm_preflight")
KEYS = ("select", "ignore", "strict", "target", "with")
# A pyproject.toml that never names us is not parsed, so its faults are not ours.
OUR_TABLE = re.compile(
    r"""(tool["']?\s*\.\s*|^\s*|\{\s*)["']?vllm[-_]preflight["']?\s*[].=]""", re.M
)


class Settings(NamedTuple):
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    strict: bool = False
    target: str | None = None
    supposed: tuple[str, ...] = ()

    def without_machine(self) -> "Settings":
        """For a command that has its own machine, or its own releases, to judge."""
        return self._replace(target=None, supposed=())


def find() -> Settings:
    """The nearest settings, from the working folder up to the root of its repository."""
    for folder in folders_upward():
        if os.path.isfile(path := os.path.join(folder, OWN_FILE)):
            document = parsed(read_text(path, "settings file"), path)
            tables = [*ours(document.pop("tool", None)), *ours(document)]
            loose = {key: value for key, value in document.items() if key not in TABLES}
            return validated([*tables, loose], path)
        if os.path.isfile(path := os.path.join(folder, "pyproject.toml")) and os.access(
            path, os.R_OK
        ):
            text = read_text(path, "settings file")
            if OUR_TABLE.search(text) and (tables := ours(parsed(text, path).get("tool"))):
                return validated(tables, path)
    return Settings()


def folders_upward() -> Iterator[str]:
    try:
        folder = os.getcwd()
    except OSError:
        return
    while True:
        yield folder
        if os.path.lexists(os.path.join(folder, ".git")) or os.path.dirname(folder) == folder:
            return
        folder = os.path.dirname(folder)


def parsed(text: str, path: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        # Text copied from a web page brings no-break spaces, and a DOS editor ends with Ctrl-Z.
        return tomllib.loads(text.replace("\xa0", " ").rstrip("\x1a"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Write a Windows path with / or in 'single quotes'." if "\\" in text else ""
        hint += " Use straight quotes." if re.search("[\u2018\u2019\u201c\u201d]", text) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None


def ours(parent: object) -> list[Any]:
    return [parent[name] for name in TABLES if isinstance(parent, dict) and name in parent]


def validated(tables: list[Any], path: str) -> Settings:
    if not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{path}: the settings are a table, headed [tool.vllm-preflight]")
    given = {key: value for table in tables for key, value in table.items()}
    for key in given:
        if key not in KEYS:
            raise InputError(f"{path}: there is no setting {key!r}; there are {', '.join(KEYS)}")
    strict, target = given.get("strict", False), given.get("target", "")
    if not isinstance(strict, bool):
        raise InputError(f"{path}: strict is true or false, without quotes, not {strict!r}")
    if not isinstance(target, str):
        raise InputError(f"{path}: target is the path of one file, not {target!r}")
    select, ignore, supposed = (listed(given, key, path) for key in ("select", "ignore", "with"))
    discovery.matching(select, f"{path}: select")
    discovery.matching(ignore, f"{path}: ignore")
    try:
        for pin in supposed:
            parse_pin(pin)
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix('--')}") from None
    file = os.path.join(os.path.dirname(path), os.path.expanduser(target.replace("\\", "/")))
    return Settings(select, ignore, strict, file if target else None, supposed)


def listed(given: dict[str, Any], key: str, path: str) -> tuple[str, ...]:
    value = given.get(key, [])
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise InputError(f"{path}: {key} is a list of strings, not {value!r}")
    return tuple(word.strip() for item in items for word in item.split(",") if word.strip())
