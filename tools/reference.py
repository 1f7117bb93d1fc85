"""Write docs/checks.md from the checks' docstrings: `make docs`."""

import itertools
from pathlib import Path

from vllm_preflight import discovery
from vllm_preflight.render import manual

PAGE = Path(__file__).parent.parent / "docs/checks.md"
INTRODUCTION = """# Checks

`make docs` generates this page from the checks' docstrings. `vllm-preflight checks ID` prints one
entry. "Releases" gives the vLLM releases that a check runs on; its text gives any finer limits.
"""


def render() -> str:
    rules = [
        r
        for r in discovery.installed_rules()
        if r.function.__module__.startswith("vllm_preflight_checks.")
    ]
    parts = [INTRODUCTION]
    for area, group in itertools.groupby(rules, key=lambda rule: rule.area):
        parts.append(f"## {area}\n")
        parts += [f"### `{rule.id}`\n\n{manual.page(rule)}\n" for rule in group]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render())
