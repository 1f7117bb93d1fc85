"""Run the checks on the target's vLLM or, when there is none, on every release."""

from collections.abc import Sequence
from typing import NamedTuple

from vllm_preflight.catalog.release import Release, all_releases, describe, identify
from vllm_preflight.errors import InputError, Irrelevant, Unknown
from vllm_preflight.facts import Facts, Session
from vllm_preflight.launch.launch import Request
from vllm_preflight.launch.secrets import masker
from vllm_preflight.report import Finding, Report, Skip
from vllm_preflight.rules import Outcome, Problem, Rule, warning
from vllm_preflight.target.target import Target

ON_ONE = {
    "refuses": "vLLM {} stops while loading the weights.",
    "garbage": "vLLM {} does not notice: it starts, and serves garbage.",
}
ON_MANY = {
    None: "fails on {}",
    "refuses": "fails on {}",
    "garbage": "starts silently and serves garbage on {}",
}


class Result(NamedTuple):
    problems: tuple[Problem, ...] = ()
    skipped: str | None = None

    @property
    def fails(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)


def judge(request: Request, target: Target, rules: Sequence[Rule], ignored: int = 0) -> Report:
    run = Run(Session(request, target), rules)
    if version := target.packages.get("vllm"):
        facts = Facts(run.session, identify(version, target.vllm_lists))
        findings = run.on_one(facts)
    else:
        facts = run.knowing_the_model()[-1]
        findings = run.on_all()
    mask = masker(request)
    reasons = ((rule.id, run.result(rule, facts).skipped) for rule in rules)
    return Report(
        findings=tuple(
            Finding(
                f.check,
                f.severity,
                mask(f.message),
                mask(f.fix),
                f.predicts and mask(f.predicts),
                f.where and mask(f.where),
            )
            for f in sorted(findings, key=lambda f: ("error", "warning", "note").index(f.severity))
        ),
        skipped=tuple(Skip(id, mask(reason)) for id, reason in reasons if reason),
        _subject=mask(subject(facts)),
        _ignored=ignored,
    )


def subject(facts: Facts) -> str:
    target = facts.target
    release = f"vLLM {target.packages['vllm']}" if "vllm" in target.packages else "any vLLM release"
    names = [device.name or device.vendor for device in target.devices or ()]
    devices = [f"{names.count(name)} x {name}" for name in dict.fromkeys(names)]
    return ", ".join([f"{facts['model'].name} on {release}", *devices])


class Run:
    def __init__(self, session: Session, rules: Sequence[Rule]) -> None:
        self.session, self.rules = session, rules
        self._results: dict[tuple[object, ...], Result] = {}

    def result(self, rule: Rule, facts: Facts) -> Result:
        if (rule.since and facts.vllm < rule.since) or (rule.before and facts.vllm >= rule.before):
            return Result()
        try:
            arguments = [
                facts.get(name) if name in rule.optional else facts[name] for name in rule.facts
            ]
        except Exception as error:
            return interrupted(error)
        key = (rule, *map(id, arguments))
        if key not in self._results:
            problems: list[Problem] = []
            try:
                for problem in rule.function(*arguments) or ():
                    if not isinstance(problem, Problem):
                        raise TypeError(f"it yielded {problem!r}")
                    problems.append(problem)
                self._results[key] = Result(tuple(problems))
            except (Exception, SystemExit) as error:
                self._results[key] = Result(tuple(problems)) if problems else interrupted(error)
        return self._results[key]

    def knowing_the_model(self) -> list[Facts]:
        """The releases with a class of their own for the model or, failing that, the likeliest."""

        def find() -> list[Facts]:
            every = [Facts(self.session, release) for release in all_releases()]
            levels = [support(facts) for facts in every]
            first = levels.index(max(levels))
            # A family that vLLM hands over to its Transformers backend is still served.
            return [
                f
                for f, level in zip(every[first:], levels[first:], strict=True)
                if level >= min(max(levels), 1)
            ]

        return self.session.once("knowing", find)

    def on_one(self, facts: Facts) -> list[Finding]:
        findings = []
        for rule in self.rules:
            for problem in self.result(rule, facts).problems:
                if problem.severity == "error" and (doubt := self.doubt(rule, facts.vllm)):
                    findings.append(finding(rule, problem._replace(severity="warning"), doubt))
                else:
                    remark = (
                        ON_ONE[problem.outcome].format(facts.vllm.version)
                        if problem.outcome
                        else ""
                    )
                    findings.append(finding(rule, problem, remark))
        return findings

    def doubt(self, rule: Rule, vllm: Release) -> str:
        """Why an error of this rule cannot be trusted on this vLLM, if it cannot."""
        if rule.lists and (plugins := active_plugins(self.session.target)):
            return f"The vLLM plugin {plugins[0]} may add it."
        if vllm.catalogued or (rule.lists and vllm.read_from_files(rule.lists)):
            return ""
        if not rule.lists and all(
            self.result(rule, facts).fails for facts in self.knowing_the_model()
        ):
            return ""
        return (
            f"That holds for vLLM {vllm.nearest}; {vllm.version} is not in the catalog, "
            "and may differ."
        )

    def on_all(self) -> list[Finding]:
        releases = self.knowing_the_model()
        results = {rule: [self.result(rule, facts) for facts in releases] for rule in self.rules}
        hopeless = all(
            any(column[n].fails for column in results.values()) for n in range(len(releases))
        )
        findings = []
        for rule, column in results.items():
            groups: dict[tuple[str, str], dict[Release, Problem]] = {}
            for facts, result in zip(releases, column, strict=True):
                for problem in result.problems:
                    groups.setdefault((problem.severity, problem.message), {})[facts.vllm] = problem
            for found in groups.values():
                problem, on_newest = list(found.values())[-1], releases[-1].vllm in found
                remark = spread(found, everywhere=len(found) == len(releases))
                predicts = [p.predicts for p in found.values() if p.predicts]
                problem = problem._replace(predicts=predicts[-1] if predicts else None)
                if problem.severity == "error" and not (hopeless and on_newest):
                    problem = problem._replace(severity="warning")
                if problem.severity != "note" or on_newest:
                    findings.append(finding(rule, problem, remark))
        return findings


def interrupted(error: BaseException) -> Result:
    if isinstance(error, InputError):
        raise error
    if isinstance(error, Irrelevant):
        return Result()
    if isinstance(error, Unknown):
        return Result(skipped=str(error))
    message = (
        f"This check broke, and says nothing about the launch: {type(error).__name__}: {error}"
    )
    return Result(
        (warning(message, "Report it to the check's authors, and use --ignore meanwhile."),)
    )


def support(facts: Facts) -> int:
    """2 for a class of the release's own, 1 for its Transformers backend, 0 for neither."""
    try:
        return 1 if facts["serving"].fallback else 2
    except InputError:
        raise
    except Exception:
        return 0


def active_plugins(target: Target) -> list[str]:
    named = [
        name
        for name in target.packages
        if name == "vllm-ascend" or (name.startswith("vllm-") and name.endswith("-plugin"))
    ]
    platform = ["vllm-ascend"] if target.vendor == "ascend" else []
    return [] if target.env.get("VLLM_PLUGINS") == "" else [*target.vllm_plugins, *named, *platform]


def spread(found: dict[Release, Problem], everywhere: bool) -> str:
    """A sentence that names the releases on which a problem holds."""
    severity = next(iter(found.values())).severity
    if severity != "error":
        return "" if everywhere else f"This concerns vLLM {describe(list(found))}."
    outcomes: dict[Outcome | None, list[Release]] = {}
    for release, problem in found.items():
        outcomes.setdefault(problem.outcome, []).append(release)
    if everywhere and list(outcomes) == [None]:
        return ""
    parts = [ON_MANY[outcome].format(describe(releases)) for outcome, releases in outcomes.items()]
    return f"The launch {', and '.join(parts)}."


def finding(rule: Rule, problem: Problem, remark: str) -> Finding:
    message = f"{problem.message} {remark}".strip()
    return Finding(rule.id, problem.severity, message, problem.fix, problem.predicts, problem.where)
