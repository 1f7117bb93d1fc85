"""The checks' own pages, from their docstrings."""

from collections.abc import Sequence

from vllm_preflight.catalog.release import all_releases, describe
from vllm_preflight.rules import Rule


def summary(rule: Rule) -> str:
    return rule.page.partition("\n")[0]


def releases(rule: Rule) -> str:
    if not rule.since and not rule.before:
        return "all"
    if not rule.before:
        return f"{rule.since} and later"
    return describe([r for r in all_releases() if r >= (rule.since or "0") and r < rule.before])


def page(rule: Rule) -> str:
    return f"{rule.page}\n\nReleases: {releases(rule)}."


def listing(rules: Sequence[Rule]) -> str:
    width = max(len(rule.id) for rule in rules)
    return "\n".join(f"{rule.id:{width}}  {summary(rule)}" for rule in rules)
