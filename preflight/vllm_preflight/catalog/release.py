import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from vllm_preflight import versions
from vllm_preflight.catalog.tables import project

# Local versions of vLLM's own builds. Any other marks a fork, whose code we have not seen.
OWN_BUILD = re.compile(r"(cu\d+|rocm[\d.]*|cpu|xpu|empty|precompiled)?")


class Release:
    """One vLLM. It compares with version strings: `vllm >= "0.21.0"`.

    A vLLM that the catalog lacks answers as the nearest release does, except for the lists that
    were read from its own files.
    """

    def __init__(
        self,
        version: str,
        nearest: str,
        catalogued: bool = True,
        own_lists: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.version = version
        self.nearest = nearest
        self.catalogued = catalogued
        self.own_lists = own_lists or {}
        self._catalog = project("vllm")
        self._order = self._catalog.index[nearest]

    def __repr__(self) -> str:
        return f"Release({self.version!r})"

    def __ge__(self, version: str) -> bool:
        return self._order >= releases_before(version)

    def __lt__(self, version: str) -> bool:
        return not self >= version

    def lookup(self, table: str, name: str) -> Any:
        """What a catalog table says of a name in this release, or None."""
        table_now = self._catalog.table(table)
        found = table_now.at(name, self.nearest)
        if found is None and name in self.own_lists.get(table, ()) and table_now.runs(name):
            return table_now.runs(name)[-1].value
        return found

    def has(self, table: str, name: str) -> bool:
        if name in self.own_lists.get(table, ()):
            return True
        return not self.read_from_files(table) and self.lookup(table, name) is not None

    def names(self, table: str, prefix: str = "") -> list[str]:
        if self.read_from_files(table):
            return [name for name in self.own_lists[table] if name.startswith(prefix)]
        return self._catalog.table(table).names(self.nearest, prefix)

    def read_from_files(self, table: str) -> bool:
        """Whether this vLLM's own files gave the whole list. They never give every flag."""
        return table in self.own_lists and table != "flags"

    def history(self, table: str, name: str) -> tuple[str | None, str | None]:
        """The last earlier release that has the name, and the first later one."""
        having = self._catalog.table(table).releases_with(name)
        earlier = [v for v in having if self._catalog.index[v] <= self._order]
        later = having[len(earlier) :]
        return earlier[-1] if earlier else None, later[0] if later else None

    def default(self, keyword: str) -> Any:
        """The default of the flag that sets this keyword."""
        return (self.lookup("flags", "--" + keyword.replace("_", "-")) or {}).get("default")


@cache
def releases_before(version: str) -> int:
    catalog = project("vllm")
    if version in catalog.index:
        return catalog.index[version]
    return sum(versions.between(known, before=version) for known in catalog.versions)


@cache
def all_releases() -> tuple[Release, ...]:
    return tuple(Release(version, version) for version in project("vllm").versions)


def describe(releases: Sequence[Release]) -> str:
    return project("vllm").describe([release.nearest for release in releases])


def identify(version: str, own_lists: Mapping[str, Sequence[str]] | None = None) -> Release:
    known = project("vllm").versions
    parsed = versions.parse(version)
    same = [name for name in known if versions.parse(name) == parsed]
    if same and OWN_BUILD.fullmatch(version.partition("+")[2]):
        return Release(version, same[0])
    # A build from a checkout without tags calls itself 0.1.dev1234, whatever its age.
    if parsed is None or (parsed.is_devrelease and parsed.release < (0, 2)):
        return Release(version, known[-1], False, own_lists)
    earlier = [name for name in known if versions.between(parsed.base_version, since=name)]
    return Release(version, (earlier or known[:1])[-1], False, own_lists)
