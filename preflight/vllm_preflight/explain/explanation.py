"""The report on a log."""

import re
from dataclasses import dataclass
from typing import Any

from vllm_preflight import discovery, manual
from vllm_preflight.commands import NAME
from vllm_preflight.errors import InputError
from vllm_preflight.explain import lines
from vllm_preflight.explain.causes import Cause, causes
from vllm_preflight.explain.failures import Log
from vllm_preflight.explain.signatures import Signatures
from vllm_preflight.launch.launch import Request
from vllm_preflight.launch.secrets import SECRET_NAME, Mask, masker
from vllm_preflight.report import Details, Finding, Report, Skip

LONGEST_QUOTE = 600
# The shapes that secrets take in logs: a flag's value, a printed list, an HTTP header.
LOGGED_SECRET = re.compile(
    rf"""(--[\w-]*{SECRET_NAME}\ +|\bBearer\ |[?&](?:token|sig|[\w-]*signature)=)\S+
    | ({SECRET_NAME}["']?[:=]\s*)\[[^\]]*\]?""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class Explanation(Report):
    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "command": list(self._details.command) or None}


def explain(path: str) -> Report:
    log = Log(lines.read(path))
    name = "standard input" if path == "-" else path
    if not log.length:
        raise InputError(f"the log is empty: {name}")
    signatures = Signatures(discovery.installed_rules())
    found = list(causes(log, signatures))
    mask = log_masker(log.launch.keywords())
    words, left_out = log.launch.command() or ([], [])
    details = Details(
        mask(name),
        f"vLLM {log.launch.version}" if log.launch.version else "an unstated vLLM release",
        0,
        (),
        (),
        pages=tuple((c.check, manual.background(c.rule)) for c in found if c.rule),
        command=(NAME, *map(mask, words)) if words else (),
        left_out=tuple(map(mask, left_out)),
    )
    skipped = (
        Skip(rule.id, f"a signature is no pattern: {why}") for rule, why in signatures.broken
    )
    findings = tuple(finding(cause, name, mask) for cause in found)
    return Explanation(findings, tuple(skipped), None, None, details)


def finding(cause: Cause, name: str, mask: Mask) -> Finding:
    quote = where = None
    if failure := cause.failure:
        quote = mask(failure.text)
        quote = quote if len(quote) <= LONGEST_QUOTE else quote[:LONGEST_QUOTE] + "..."
        where = f"{name}:{failure.line}"
        if failure.frames:
            path, function, _ = failure.frames[0]
            where += f", in {path.rpartition('-packages/')[2]} {function}".rstrip()
        where = mask(where)
    return Finding(cause.check, cause.severity, cause.message, cause.fix, quote or None, where)


def log_masker(keywords: dict[str, Any]) -> Mask:
    """Masks the secrets among the logged arguments wherever they recur, and any shaped like one."""
    values = {
        f"{number}_{keyword}": item
        for keyword, value in keywords.items()
        for number, item in enumerate(value if isinstance(value, list) else [value])
    }
    mask = masker(Request("command", None, (), values))
    return lambda text: mask(LOGGED_SECRET.sub(lambda match: f"{match[1] or match[2]}***", text))
