"""Read and write one project's tables, a release at a time."""

import itertools
import json
from pathlib import Path
from typing import Any

from packaging.version import Version

DATA = Path(__file__).parents[2] / "preflight/vllm_preflight/catalog/data"
Tables = dict[str, dict[str, Any]]


def load(project: str) -> dict[str, Tables]:
    """Each release's tables, by version."""
    listing = DATA / project / "releases.json"
    versions: list[str] = json.loads(listing.read_text()) if listing.exists() else []
    releases: dict[str, Tables] = {version: {} for version in versions}
    for path in set(listing.parent.glob("*.json")) - {listing}:
        for name, runs in json.loads(path.read_text()).items():
            for span, value in runs.items():
                first, _, last = span.partition("..")
                end = versions.index(last) + 1 if last else None
                for version in versions[versions.index(first) : end]:
                    releases[version].setdefault(path.stem, {})[name] = value
    return releases


def save(project: str, releases: dict[str, Tables]) -> None:
    folder = DATA / project
    folder.mkdir(exist_ok=True)
    versions = sorted(releases, key=Version)
    (folder / "releases.json").write_text(json.dumps(versions, indent=0) + "\n")
    for table in {table for tables in releases.values() for table in tables}:
        columns = {version: releases[version].get(table, {}) for version in versions}
        lines = [
            f"{json.dumps(name)}:{json.dumps(runs(name, columns), separators=(',', ':'))}"
            for name in sorted({name for column in columns.values() for name in column})
        ]
        (folder / f"{table}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def runs(name: str, columns: dict[str, dict[str, Any]]) -> dict[str, Any]:
    newest = list(columns)[-1]
    found = {}
    for value, group in itertools.groupby(columns, key=lambda version: columns[version].get(name)):
        versions = list(group)
        if value is not None:
            found[f"{versions[0]}..{'' if versions[-1] == newest else versions[-1]}"] = value
    return found
