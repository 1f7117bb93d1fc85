"""Run the checks on the target's vLLM or, when there is none, on every release."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from vllm_preflight.catalog.release import Release, all_releases, describe, identify
from vllm_preflight.errors import InputError, Irrelevant, Unknown
from vllm_preflight.facts import Facts, Session
from vllm_preflight.launch.edit import Mend
from vllm_preflight.report import Finding
from vllm_preflight.rules import Outcome, Problem, Rule, warning
from vllm_preflight.target.target import Target

ON_ONE = {
    None: "",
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


class Found(NamedTuple):
    finding: Finding
    mends: Sequence[Mend]
    outcome: Outcome | None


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

    @cached_property
    def facts(self) -> Facts:
        """Those of the target's vLLM or, with none, of the newest release that knows the model."""
        target = self.session.target
        if version := target.packages.get("vllm"):
            return Facts(self.session, identify(version, target.vllm_lists))
        return self.knowing_the_model[-1]

    @cached_property
    def knowing_the_model(self) -> list[Facts]:
        """From the first release with a class of its own for the model, all that can serve it."""
        every = [Facts(self.session, release) for release in all_releases()]
        levels = {facts: support(facts) for facts in every}
        best = max(levels.values())
        since = itertools.dropwhile(lambda facts: levels[facts] < best, every)
        return [facts for facts in since if levels[facts] or not best]

    def findings(self) -> list[Found]:
        judge = self._on_one if "vllm" in self.session.target.packages else self._on_all
        return [one for rule in self.rules for one in judge(rule)]

    def _on_one(self, rule: Rule) -> Iterator[Found]:
        vllm = self.facts.vllm
        for problem in self.result(rule, self.facts).problems:
            if problem.severity == "error" and (doubt := self._doubt(rule, vllm)):
                yield found(rule, problem._replace(severity="warning"), doubt)
            else:
                yield found(rule, problem, ON_ONE[problem.outcome].format(vllm.version))

    def _doubt(self, rule: Rule, vllm: Release) -> str:
        """Why an error of this rule cannot be trusted on this vLLM, if it cannot."""
        if rule.lists and (plugins := active_plugins(self.session.target)):
            return f"The vLLM plugin {plugins[0]} may add it."
        if (
            vllm.catalogued
            or "rehearsal" in rule.facts
            or (rule.lists and vllm.read_from_files(rule.lists))
        ):
            return ""
        if not rule.lists and all(
            self.result(rule, facts).fails for facts in self.knowing_the_model
        ):
            return ""
        return (
            f"That holds for vLLM {vllm.nearest}; {vllm.version} is not in the catalog, "
            "and may differ."
        )

    @cached_property
    def _no_release_serves(self) -> bool:
        return all(
            any(self.result(rule, facts).fails for rule in self.rules)
            for facts in reversed(self.knowing_the_model)
        )

    def _on_all(self, rule: Rule) -> Iterator[Found]:
        groups: dict[tuple[str, str], dict[Release, Problem]] = {}
        for facts in self.knowing_the_model:
            for problem in self.result(rule, facts).problems:
                groups.setdefault((problem.severity, problem.message), {})[facts.vllm] = problem
        for by_release in groups.values():
            problems, on_newest = list(by_release.values()), self.facts.vllm in by_release
            predicts = next(
                filter(None, (problem.predicts for problem in reversed(problems))), None
            )
            problem = problems[-1]._replace(predicts=predicts)
            if problem.severity == "error" and not (on_newest and self._no_release_serves):
                problem = problem._replace(severity="warning")
            if problem.severity != "note" or on_newest:
                yield found(
                    rule, problem, spread(by_release, len(problems) == len(self.knowing_the_model))
                )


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
    serving = facts.quietly("serving")
    return 0 if serving is None else 1 if serving.fallback else 2


def active_plugins(target: Target) -> list[str]:
    named = [
        name
        for name in target.packages
        if name == "vllm-ascend" or (name.startswith("vllm-") and name.endswith("-plugin"))
    ]
    platform = ["vllm-ascend"] if target.vendor == "ascend" else []
    return [] if target.env.get("VLLM_PLUGINS") == "" else [*target.vllm_plugins, *named, *platform]


def spread(by_release: dict[Release, Problem], everywhere: bool) -> str:
    """A sentence that names the releases on which a problem holds."""
    severity = next(iter(by_release.values())).severity
    if severity != "error":
        return "" if everywhere else f"This concerns vLLM {describe(list(by_release))}."
    outcomes: dict[Outcome | None, list[Release]] = {}
    for release, problem in by_release.items():
        outcomes.setdefault(problem.outcome, []).append(release)
    if everywhere and list(outcomes) == [None]:
        return ""
    parts = [ON_MANY[outcome].format(describe(releases)) for outcome, releases in outcomes.items()]
    return f"The launch {', and '.join(parts)}."


def found(rule: Rule, problem: Problem, remark: str) -> Found:
    message = f"{problem.message} {remark}".strip()
    finding = Finding(
        rule.id, problem.severity, message, problem.fix, problem.predicts, problem.where
    )
    return Found(finding, problem.mends, problem.outcome)
