"""Run the checks on the target's vLLM or, when there is none, on every release."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from vllm_preflight.catalog.release import Release, all_releases, describe, identify
from vllm_preflight.engine.session import Session
from vllm_preflight.engine.timeline import Timeline
from vllm_preflight.errors import InputError, Irrelevant, Unknown
from vllm_preflight.launch.edit import Mend
from vllm_preflight.model.serving import Serving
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


class Found(NamedTuple):
    finding: Finding
    mends: Sequence[Mend]
    outcome: Outcome | None


class Results:
    """What the checks give on some releases of a timeline. Reports speak of the last of them."""

    def __init__(self, timeline: Timeline, places: list[int]) -> None:
        self.timeline, self.places = timeline, places
        self._stretches: dict[Rule, list[tuple[list[int], Result]]] = {}

    def of(self, rule: Rule) -> list[tuple[list[int], Result]]:
        if rule not in self._stretches:
            stretches, left = [], self.places
            while left:
                result, end = result_from(self.timeline, rule, left[0])
                cut = bisect_left(left, end)
                stretches.append((left[:cut], result))
                left = left[cut:]
            self._stretches[rule] = stretches
        return self._stretches[rule]

    def fail_everywhere(self, rules: Sequence[Rule]) -> bool:
        failing: set[int] = set()
        for rule in rules:
            for places, result in self.of(rule):
                if any(problem.severity == "error" for problem in result.problems):
                    failing.update(places)
        return len(failing) == len(self.places)


class Run:
    def __init__(self, session: Session, rules: Sequence[Rule]) -> None:
        self.session, self.rules = session, rules
        self._named = session.target.packages.get("vllm")

    @cached_property
    def _on_every_release(self) -> Results:
        timeline = Timeline(self.session, all_releases())
        return Results(timeline, knowing_the_model(timeline))

    @cached_property
    def _results(self) -> Results:
        if not self._named:
            return self._on_every_release
        vllm = identify(self._named, self.session.target.vllm_lists)
        return Results(Timeline(self.session, [vllm]), [0])

    @property
    def vllm(self) -> Release:
        """The target's vLLM or, with none, the newest release that knows the model."""
        return self._results.timeline.releases[self._results.places[-1]]

    @property
    def model_name(self) -> str:
        self.fact("model")  # raises if there is none, even where no check asked
        name: str = self.fact("launch").model
        return name

    def fact(self, name: str) -> Any:
        """None for a fact that cannot be had. The checks that need it say why."""
        value, _ = self._results.timeline.fact(name, self._results.places[-1])
        return None if isinstance(value, Exception) else value

    def skipped(self, rule: Rule) -> str | None:
        return self._results.of(rule)[-1][1].skipped

    def findings(self) -> list[Found]:
        judge = self._on_one if self._named else self._on_all
        return [one for rule in self.rules for one in judge(rule)]

    def _on_one(self, rule: Rule) -> Iterator[Found]:
        for problem in self._results.of(rule)[0][1].problems:
            if problem.severity == "error" and (doubt := self._doubt(rule)):
                yield found(rule, problem._replace(severity="warning"), doubt)
            else:
                yield found(rule, problem, ON_ONE[problem.outcome].format(self.vllm.version))

    def _doubt(self, rule: Rule) -> str:
        """Why an error of this rule cannot be trusted on this vLLM, if it cannot."""
        vllm = self.vllm
        if rule.lists and (plugins := active_plugins(self.session.target)):
            return f"The vLLM plugin {plugins[0]} may add it."
        if vllm.catalogued or "rehearsal" in dict(rule.needs):
            return ""
        if rule.lists and vllm.read_from_files(rule.lists):
            return ""
        if not rule.lists and self._on_every_release.fail_everywhere([rule]):
            return ""
        return (
            f"That holds for vLLM {vllm.nearest}; "
            f"{vllm.version} is not in the catalog, and may differ."
        )

    @cached_property
    def _no_release_serves(self) -> bool:
        return self._results.fail_everywhere(self.rules)

    def _on_all(self, rule: Rule) -> Iterator[Found]:
        """One finding for each message, which names the releases that it holds on."""
        releases = self._results.timeline.releases
        groups: dict[tuple[str, str], dict[Release, Problem]] = {}
        for places, result in self._results.of(rule):
            for problem in result.problems:
                group = groups.setdefault((problem.severity, problem.message), {})
                group.update((releases[place], problem) for place in places)
        for by_release in groups.values():
            problem, on_newest = latest(list(by_release.values())), self.vllm in by_release
            if problem.severity == "error" and not (on_newest and self._no_release_serves):
                problem = problem._replace(severity="warning")
            if problem.severity != "note" or on_newest:
                everywhere = len(by_release) == len(self._results.places)
                yield found(rule, problem, spread(by_release, everywhere))


def result_from(timeline: Timeline, rule: Rule, at: int) -> tuple[Result, int]:
    """A check's result on one release, and the first release on which it may differ."""
    end = len(timeline.releases)
    if rule.since or rule.before:
        vllm = timeline.releases[at].unasked()
        outside = (rule.since and vllm < rule.since) or (rule.before and vllm >= rule.before)
        end = at + vllm.reach
        if outside:
            return Result(), end
    result, until = timeline.call(partial(collected, rule), rule.needs, at)
    return interrupted(result) if isinstance(result, Exception) else result, min(end, until)


def collected(rule: Rule, *facts: Any) -> Result:
    """What a check has yielded stands, even if it then breaks."""
    problems = []
    try:
        for problem in rule.function(*facts) or ():
            if not isinstance(problem, Problem):
                raise TypeError(f"it yielded {problem!r}")
            problems.append(problem)
    except (Exception, SystemExit) as error:
        if not problems:
            return interrupted(error)
    return Result(tuple(problems))


def interrupted(error: BaseException) -> Result:
    if isinstance(error, InputError):
        raise error
    if isinstance(error, Irrelevant):
        return Result()
    if isinstance(error, Unknown):
        return Result(skipped=str(error))
    cause = f"{type(error).__name__}: {error}"
    broke = warning(
        f"This check broke, and says nothing about the launch: {cause}",
        "Report it to the check's authors, and use --ignore meanwhile.",
    )
    return Result((broke,))


def knowing_the_model(timeline: Timeline) -> list[int]:
    """From the first release with a class of its own for the model, all that can serve it."""
    levels = [support(timeline.fact("serving", at)[0]) for at in range(len(timeline.releases))]
    best = max(levels)
    return [at for at in range(levels.index(best), len(levels)) if levels[at] or not best]


def support(serving: Serving | Exception) -> int:
    """2 for a class of the release's own, 1 for its Transformers backend, 0 for neither."""
    return 0 if isinstance(serving, Exception) else 1 if serving.fallback else 2


def active_plugins(target: Target) -> list[str]:
    if target.env.get("VLLM_PLUGINS") == "":
        return []
    named = [
        name
        for name in target.packages
        if name == "vllm-ascend" or (name.startswith("vllm-") and name.endswith("-plugin"))
    ]
    return [*target.vllm_plugins, *named, *(["vllm-ascend"] if target.vendor == "ascend" else [])]


def latest(problems: list[Problem]) -> Problem:
    """The newest, with the newest error that any of them predicts."""
    predictions = filter(None, (problem.predicts for problem in reversed(problems)))
    return problems[-1]._replace(predicts=next(predictions, None))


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
