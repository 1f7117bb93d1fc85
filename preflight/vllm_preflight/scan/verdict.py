"""Judge a launch that was found, and claim no more than its file shows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from vllm_preflight import api
from vllm_preflight.catalog.release import all_releases, identify
from vllm_preflight.judge import masked
from vllm_preflight.launch.argv import Parser, dashed, is_flag, latest_entry
from vllm_preflight.launch.launch import UNKNOWN, Request, Unreadable
from vllm_preflight.launch.secrets import masker
from vllm_preflight.report import Report, Skip
from vllm_preflight.scan.found import Found, Site, known, unknown
from vllm_preflight.scan.machine import target_for
from vllm_preflight.scan.view import View
from vllm_preflight.target.target import Target

# No further flag mends these.
SETTLED = ("flags.unknown", "flags.value", "flags.choice")


def judge(
    found: Found, given: Target, stand_in: str | None, select: Sequence[str], ignore: Sequence[str]
) -> Report:
    site, target = found.site, target_for(found.site, given)
    words, hidden = readable(found.request.argv, site)
    request = found.request._replace(argv=tuple(words), files=View(site))
    release = target.packages.get("vllm")
    parser = Parser(request, identify(release) if release else all_releases()[-1])
    parser.parse()
    if not (model := parser.values.get("model")):
        is_model = hidden and not known(hidden[0]) and "model" in hidden[0].lower()
        model = hidden.pop(0) if is_model else unknown("MODEL")
        request = request._replace(model=model)
    report = api.run(request._replace(files=View(site, model, stand_in)), target, select, ignore)
    doubt = site.doubt or (f"{hidden[0]} may hold more flags" if hidden else None)
    report = softened(
        report, "the serving runtime may get past it", lambda id: id.startswith(site.forgiven)
    )
    if doubt:
        report = doubted(report, doubt, () if site.doubt else SETTLED)
    if any(isinstance(value, Unreadable) for value in request.keywords.values()):
        report = replace(report, suggestion=None)
    return presentable(report, Request("serve", None, keywords=site.env))


def readable(argv: Sequence[str], site: Site) -> tuple[list[str], list[str]]:
    """The words that vLLM's parser can be given, and those that may stand for any flags."""
    words: list[str] = []
    hidden = []
    pending = list(argv)
    while pending:
        word = pending.pop(0)
        if word == "--config" and pending and not site.here(pending[0]):
            hidden.append(pending.pop(0))
        elif is_flag(word) and not known(word.partition("=")[0]):
            hidden.append(word)
            while pending and not is_flag(pending[0]):
                pending.pop(0)
        elif (word in (unknown("@"), unknown("*")) and not wants_value(words)) or (
            word.startswith(UNKNOWN)
            and not wants_value(words)
            and (words or hidden or is_flags(word, pending))
        ):
            hidden.append(word)
        else:
            words.append(word)
    return words, hidden


def is_flags(first: str, rest: Sequence[str]) -> bool:
    """Whether an unknown first word cannot be taken for the model."""
    named = any(word.partition("=")[0] == "--model" for word in rest)
    return named or any(part in first.upper() for part in ("ARG", "OPT", "FLAG"))


def wants_value(words: Sequence[str]) -> bool:
    if not words or not is_flag(words[-1]) or "=" in words[-1]:
        return False
    return "sets" not in (latest_entry(dashed(words[-1])) or {})


def softened(report: Report, why: str, applies: Callable[[str], bool]) -> Report:
    """With the errors of some checks turned into warnings."""
    findings = tuple(
        replace(f, severity="warning", message=f"{f.message} This is not certain: {why}.")
        if f.severity == "error" and applies(f.check)
        else f
        for f in report.findings
    )
    if findings == report.findings:
        return report
    ordered = sorted(findings, key=lambda finding: finding.severity != "error")
    return replace(report, findings=tuple(ordered), suggestion=None)


def doubted(report: Report, doubt: str, settled: Sequence[str]) -> Report:
    report = softened(report, doubt, lambda check: check not in settled)
    others = tuple(skip for skip in report.skipped if skip.check != "flags.syntax")
    return replace(report, skipped=(Skip("flags.syntax", doubt), *others), suggestion=None)


def presentable(report: Report, secrets: Request) -> Report:
    """Without the marks on unknown values, or a secret that the file puts in a variable."""
    mask = masker(secrets)

    def clean(text: str) -> str:
        return mask(text.replace(UNKNOWN, ""))

    suggestion = report.suggestion
    return replace(
        report,
        findings=tuple(masked(finding, clean) for finding in report.findings),
        skipped=tuple(Skip(skip.check, clean(skip.reason)) for skip in report.skipped),
        suggestion=list(map(mask, suggestion))
        if suggestion is not None and all(map(known, suggestion))
        else None,
        _details=report._details._replace(model=clean(report._details.model)),
    )
