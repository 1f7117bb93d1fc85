"""Version comparisons that tolerate what is found on real machines."""

from functools import lru_cache

from packaging.version import InvalidVersion, Version


@lru_cache(maxsize=1024)
def parse(text: str | None) -> Version | None:
    """The version without its local part (`+cu128`), or None if there is none to read."""
    try:
        return Version((text or "").partition("+")[0])
    except InvalidVersion:
        return None


def between(text: str | None, since: str | None = None, before: str | None = None) -> bool:
    """Whether `since <= text < before`. An unknown version is in no range."""
    version, low, high = parse(text), parse(since), parse(before)
    if version is None:
        return False
    return (low is None or low <= version) and (high is None or version < high)


@lru_cache(maxsize=1024)
def satisfies(text: str, requirement: str) -> bool:
    from packaging.specifiers import SpecifierSet

    version = parse(text)
    return version is None or SpecifierSet(requirement).contains(version, prereleases=True)
