"""Collect a log's exceptions and complaints, keeping a bounded number of each.

A line is cut at marks, such as a worker's prefix, a frame or an exception's name. Nothing rests on
indentation or line ends, which pasting loses.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_preflight.explain import noise
from vllm_preflight.explain.launch import StatedLaunch
from vllm_preflight.explain.lines import Line, cleaned

KEPT = 200
MOST_FRAMES = 8
LONGEST = 2000
MARK = re.compile(
    r"""(?P<process>\([\w:.-]{1,60}\ pid=\d+[^()]{0,40}\)|\[rank\d+\]:)
    | \b(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL)\ [\d-]{5,10}\ [\d:.,]{8,15}
        (?:\ \[[^\]\s]{1,200}\]|\ \w+\.py:\d+\])?
    | (?P<traceback>Traceback\ \(most\ recent\ call\ last\):?)
    | File\ "(?P<path>[^"]{1,400})",\ line\ \d+(?:,\ in\ (?P<function>[\w.<>]+))?
    | (?P<chain>During\ handling\ of\ the\ above\ exception,\ another\ exception\ occurred:?
        | The\ above\ exception\ was\ the\ direct\ cause\ of\ the\ following\ exception:?)
    | (?<![^\s\]:)])(?<!raise\ )(?<!except\ )(?P<exception>(?:\w{1,40}\.){0,6}
        (?:[A-Z]\w{0,60}(?:Error|Exception|Interrupt|Exit|Failed|NotFound|Unsupported|Iteration)
        | Exception(?!\ (?:in|ignored|raised)) | (?<=\.)[A-Z]\w{1,60}(?=:\ )))(?=:|\s|$)
    """,
    re.VERBOSE,
)
QUIET_LEVELS = ("DEBUG", "INFO", "WARNING")
# Reading a line closely is slow, so an INFO line needs one of these to be read. Past the log's
# opening, so does any other line that does not closely follow such a one.
NOTABLE = (
    "rror", "ERROR", "xception", "Traceback", "File ", "NCCL", "Killed", "dumped", "tion fault",
    "args: ", "version", "engine (", "tartup", "Starting vLLM", "Uvicorn", "Processed prompts",
)  # fmt: skip
OPENING = 1 << 20
FOLLOWING_LINES = 12
NEW_START = re.compile(r"API server version|non-default args:|LLM engine \(v")
STARTED = re.compile(
    r"Application startup complete|Starting vLLM (?:API )?server|Uvicorn running on"
    r"|Processed prompts:|Avg prompt throughput"
)
FINISHED = re.compile(r"Processed prompts: +100%")
COMPLAINT = re.compile(
    r"(?i:\b(?:error|fatal)(?: \([^)]*\))?:)|NCCL WARN|\bKilled\b|OOMKilled|Segmentation fault"
    r"|Bus error|Illegal instruction|core dumped"
)
CONTINUES = re.compile(r"validation errors? for|:$|^\S+$")


class Frame(NamedTuple):
    path: str
    function: str
    source: str = ""


@dataclass
class Failure:
    """An exception, a traceback that ends without one, or a line that may tell of a failure."""

    text: str
    line: int
    starts: int
    """How often vLLM had come up before it."""
    serving: bool
    frames: tuple[Frame, ...] = ()
    """Innermost first."""
    chain: int = 0
    """Exceptions that were raised from one another have the same number."""
    cut: bool = False


class Ends:
    """The first and the last few failures that differ in more than their numbers."""

    def __init__(self) -> None:
        self.first: dict[object, Failure] = {}
        self.last: dict[object, Failure] = {}

    def add(self, failure: Failure) -> None:
        key = re.sub(r"\d+", "", failure.text), failure.frames[:1], failure.starts, failure.serving
        if key not in self.first:
            (self.first if len(self.first) < KEPT else self.last).setdefault(key, failure)
        if len(self.last) > KEPT:
            del self.last[next(iter(self.last))]

    def __iter__(self) -> Iterator[Failure]:
        return iter([*self.first.values(), *self.last.values()])


@dataclass
class Process:
    """What one process is in the middle of printing. Workers' lines interleave."""

    frames: list[Frame] = field(default_factory=list)
    in_traceback: bool = False
    tolerated: bool = False
    chain: int = 0
    chained: bool = False
    excused: bool = False
    """Its last line announced a harmless traceback."""
    failure: Failure | None = None
    more_lines: int = 0
    line: int = 0


class Log:
    def __init__(self, lines: Iterable[Line]) -> None:
        self.exceptions, self.complaints, self.others = Ends(), Ends(), Ends()
        self.launch = StatedLaunch()
        self.noise: dict[noise.Noise, Failure] = {}
        self.length = self.starts = 0
        self.serving = self.finished = False
        self._processes: dict[str, Process] = {}
        self._number = self._chains = self._characters = self._following = 0
        self._name = self._level = ""
        for line in lines:
            self._read(line)
        for process in self._processes.values():
            self._end(process)

    def _read(self, line: Line) -> None:
        goes_on, self._number = line.number == self._number, line.number
        if not self._worth_reading(line.text):
            self.length += 1
            return
        for text in cleaned(line.text):
            self.length += 1
            if not goes_on:
                self._name = self._level = ""
            self._scan(text)
            goes_on = False

    def _worth_reading(self, text: str) -> bool:
        self._characters += len(text)
        self._following -= 1
        if any(map(text.__contains__, NOTABLE)) or (not self.serving and "throughput" in text):
            self._following = FOLLOWING_LINES
            return True
        return "INFO" not in text and (self._following > 0 or self._characters < OPENING)

    def _scan(self, text: str) -> None:
        marks = list(MARK.finditer(text))
        flattened = sum(bool(mark["level"]) for mark in marks) > 1
        position, in_exception = 0, False
        for mark in marks:
            before = text[position : mark.start()].strip()
            if mark["exception"] and (
                in_exception or not self._raised(mark, before, text, flattened)
            ):
                continue
            self._text(before, in_exception)
            in_exception = bool(mark["exception"])
            position = mark.start() if in_exception else mark.end()
            if before and (flattened or not in_exception):
                self._level = ""
            self._mark(mark)
        self._text(text[position:].strip(), in_exception)

    def _raised(self, mark: re.Match[str], before: str, text: str, flattened: bool) -> bool:
        """Whether this name begins an exception, and is not merely mentioned."""
        if self._process().in_traceback:
            return not before.endswith(",")
        if before and self._level in QUIET_LEVELS and not (flattened and self._level == "INFO"):
            return False
        named = mark["exception"].endswith(("Error", "Exception"))
        return named and (text.startswith(":", mark.end()) or mark["exception"] == text.strip())

    def _process(self) -> Process:
        if self._name not in self._processes:
            if len(self._processes) >= KEPT:
                self._end(self._processes.pop(next(iter(self._processes))))
            self._processes[self._name] = Process()
        return self._processes[self._name]

    def _mark(self, mark: re.Match[str]) -> None:
        if mark["process"]:
            self._name, self._level = mark["process"], ""
            return
        if mark["level"]:
            self._level = mark["level"]
            return
        process = self._process()
        self._keep(process)
        if mark["chain"]:
            process.chained = True
            return
        if mark["traceback"] or not process.in_traceback:
            self._begin(process)
        if mark["path"]:
            frame = Frame(mark["path"].replace("\\", "/"), mark["function"] or "")
            process.tolerated |= frame.function in noise.FORGIVING_FUNCTIONS
            process.frames, process.line = [frame, *process.frames[: MOST_FRAMES - 1]], self._number

    def _begin(self, process: Process) -> None:
        self._end(process)
        if not process.chained:
            self._chains += 1
            process.chain = self._chains
            process.tolerated = process.excused or self._level in QUIET_LEVELS
        process.in_traceback, process.chained, process.excused = True, False, False

    def _text(self, text: str, is_exception: bool) -> None:
        if not text:
            return
        process = self._process()
        self._progress(text)
        text, process.excused = text[:LONGEST], False
        if is_exception:
            process.failure = self._failure(text, process)
            process.more_lines = 4 if CONTINUES.search(text) and ":" in text else 0
            process.frames, process.in_traceback = [], False
        elif known := noise.recognised(text):
            self.noise.setdefault(known, self._failure(text))
            process.excused = known.has_traceback
        elif process.in_traceback and process.frames and not noise.is_consequence(text):
            if self._level != "INFO":
                frame = process.frames[0]
                source = f"{frame.source} {text.strip('^~ ')}".strip()[:400]
                process.frames[0] = frame._replace(source=source)
        elif self._level in QUIET_LEVELS:
            self._keep(process)
        elif process.failure and process.more_lines:
            process.failure.text = f"{process.failure.text} {text}"[:LONGEST]
            process.more_lines -= 1
        else:
            loud = self._level or COMPLAINT.search(text) or noise.is_consequence(text)
            (self.complaints if loud else self.others).add(self._failure(text))

    def _progress(self, text: str) -> None:
        self.launch.read(text)
        if NEW_START.search(text):
            self.serving = self.finished = False
        if not self.serving and STARTED.search(text):
            for process in self._processes.values():
                self._end(process)
            self.serving, self.starts = True, self.starts + 1
        self.finished = self.finished or bool(FINISHED.search(text))

    def _failure(self, text: str, process: Process | None = None) -> Failure:
        frames, chain = (tuple(process.frames), process.chain) if process else ((), 0)
        return Failure(text, self._number, self.starts, self.serving, frames, chain)

    def _keep(self, process: Process) -> None:
        if process.failure and not process.tolerated:
            self.exceptions.add(process.failure)
        process.failure = None

    def _end(self, process: Process) -> None:
        self._keep(process)
        if process.in_traceback:
            process.failure = self._failure(
                process.frames[0].source if process.frames else "", process
            )
            process.failure.cut, process.failure.line = True, process.line or self._number
            self._keep(process)
        process.frames, process.in_traceback = [], False
