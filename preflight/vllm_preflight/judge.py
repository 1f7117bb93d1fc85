"""From a launch and a target to the whole report."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from vllm_preflight.facts import Facts, Session
from vllm_preflight.launch.argv import Item
from vllm_preflight.launch.edit import items_of
from vllm_preflight.launch.launch import Request
from vllm_preflight.launch.secrets import Mask, masker, without_secret
from vllm_preflight.memory import view
from vllm_preflight.rehearsal.outcome import Deep
from vllm_preflight.report import Details, Finding, Report, Skip
from vllm_preflight.rules import Rule
from vllm_preflight.runner import Found, Run
from vllm_preflight.suggestion import Suggestion, search
from vllm_preflight.target.target import Target

SEVERITIES = ("error", "warning", "note")


def judge(
    request: Request,
    target: Target,
    selected: Sequence[Rule],
    every: Sequence[Rule],
    ignored: int,
    deep: Deep | None,
) -> Report:
    """Only the `selected` checks are reported; a suggestion must pass `every` one."""
    run = Run(Session(request, target, deep), selected)
    found, facts, mask = run.findings(), run.facts, masker(request)
    if deep and any(rule.area == "rehearsal" for rule in selected) and facts.quietly("rehearsal"):
        from vllm_preflight.rehearsal.reconcile import reconcile

        found = reconcile(found, facts["rehearsal"])
    fails = any(one.finding.severity == "error" for one in found)
    suggestion = suggest(run, found, every) if fails and request.interface != "hook" else None
    memory = facts.quietly("memory") if any(rule.area == "memory" for rule in selected) else None
    return Report(
        findings=findings_of(found, mask),
        skipped=skips_of(run, mask),
        memory=memory and view.as_json(memory),
        suggestion=suggestion
        and [mask(word) for item in suggestion.items for word in without_secret(item)],
        _details=Details(
            model=mask(facts["model"].name),
            machine=machine(target),
            ignored=ignored,
            memory_lines=tuple(view.as_lines(memory)) if memory else (),
            gives_up=tuple(map(mask, suggestion.gives_up)) if suggestion else (),
        ),
    )


def suggest(run: Run, found: Sequence[Found], rules: Sequence[Rule]) -> Suggestion | None:
    facts: Facts = run.facts
    start = items_of(run.session.request, facts.vllm)
    errors = {one.finding.check: one for one in found if one.finding.severity == "error"}

    def trial(items: list[Item]) -> tuple[list[Item], list[Found]]:
        words = tuple(word for item in items for word in item.words)
        request = Request("serve", facts["model"].name, words, files=run.session.request.files)
        again = Run(run.session.with_request(request), rules)
        # A change that only hides the fault from its check has not mended it.
        hidden = [
            errors[rule.id]._replace(mends=())
            for rule in rules
            if rule.id in errors and again.result(rule, again.facts).skipped
        ]
        return items_of(request, facts.vllm) or [], [*again.findings(), *hidden]

    if start is None or any(check.startswith("rehearsal.") for check in errors):
        return None
    # The model moves to the front and our own spellings go, which may be all that was wrong.
    if not any(one.finding.severity == "error" for one in trial(start)[1]):
        return Suggestion(start) if run.session.request.interface == "serve" else None
    return search(start, found, trial)


def findings_of(found: Iterable[Found], mask: Mask) -> tuple[Finding, ...]:
    findings = (masked(one.finding, mask) for one in found)
    return tuple(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))


def skips_of(run: Run, mask: Mask) -> tuple[Skip, ...]:
    reasons = ((rule.id, run.result(rule, run.facts).skipped) for rule in run.rules)
    return tuple(Skip(id, mask(reason)) for id, reason in reasons if reason)


def masked(finding: Finding, mask: Mask) -> Finding:
    return replace(
        finding,
        message=mask(finding.message),
        fix=mask(finding.fix),
        predicts=finding.predicts and mask(finding.predicts),
        where=finding.where and mask(finding.where),
    )


def machine(target: Target) -> str:
    release = f"vLLM {target.packages['vllm']}" if "vllm" in target.packages else "any vLLM release"
    names = [device.name or device.vendor for device in target.devices or ()]
    return ", ".join([release, *(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))])
