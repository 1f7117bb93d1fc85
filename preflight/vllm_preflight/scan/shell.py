"""Follow a script from top to bottom. What a branch or a loop changes is unknown after it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vllm_preflight.scan import invocation
from vllm_preflight.scan.expansion import Scope, Value, joined
from vllm_preflight.scan.found import Found, Site, count_in, unknown
from vllm_preflight.scan.image import after_install
from vllm_preflight.scan.lexer import Command, commands

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
OPENERS = ("if", "while", "until", "for", "select", "case")
KEYWORDS = (*OPENERS, "then", "else", "elif", "do", "fi", "done", "esac", "{", "}", "!")
DECLARERS = ("export", "local", "declare", "readonly", "typeset")
SURE_TO_SUCCEED = re.compile(r"cd|export|source|\.|set|\w+=[^(`]*")
DEEPEST = 6
MOST_STEPS = 100_000


def read(text: str, site: Site) -> list[Found]:
    return Shell(with_slurm(text, site)).script(text)


def with_slurm(text: str, site: Site) -> Site:
    options = " ".join(re.findall(r"(?m)^#SBATCH[ \t]+([^#\n]*)", text))
    gpus = re.findall(
        r"(?:--gres[= ]\S*?gpu:|--gpus(?:-per-node)?[= ]|-G ?)(?:[\w.-]+:)?(\d+)(?![\w:])", options
    )
    nodes = re.findall(r"(?:--nodes[= ]|-N ?)(\S+)", options)
    if not options:
        return site
    return replace(
        site,
        devices=count_in(gpus[-1]) if gpus else None,
        several_nodes=nodes[-1:] not in ([], ["1"]),
    )


class Shell:
    def __init__(self, site: Site, arguments: Sequence[str] | None = None, depth: int = 0) -> None:
        self.site, self.depth, self.steps = site, depth, 0
        on_host = site.mounts is None
        start = site.workdir or (os.path.abspath(site.folder) if on_host else unknown("PWD"))
        self.start = os.path.join(os.path.abspath(site.folder), start) if on_host else start
        self.scope = Scope(
            {**site.env, "PWD": self.start}, site.env_open, site.folder if on_host else None
        )
        self.exported, self.export_all = set(site.env), False
        self.functions: dict[str, list[Command]] = {}
        self.called: set[str] = set()
        self.blocks: list[tuple[dict[str, Value], list[dict[str, Value]]]] = []
        self.subshells: list[dict[str, Value]] = []
        self.containers: dict[str, Site] = {}
        self.chained, self.may_fail = 0, False
        self.found: list[Found] = []
        if arguments is not None:
            self._set_arguments(arguments)

    def script(self, text: str) -> list[Found]:
        self._run(list(commands(text)))
        for name in list(self.functions):
            if name not in self.called:
                self._call(name, [unknown("@")])
        return self.found

    def _set_arguments(self, arguments: Sequence[str]) -> None:
        values = self.scope.values
        for number in range(1, 10):
            values.pop(str(number), None)
        values.update({str(n): word for n, word in enumerate(arguments, 1) if word != unknown("@")})
        values["@"] = values["*"] = tuple(arguments)

    def _run(self, listed: list[Command]) -> None:
        pending = iter(listed)
        for command in pending:
            self.steps += 1
            if self.steps > MOST_STEPS:
                return
            words = command.words
            if words[:1] == ("function",) and len(words) > 1:
                self.functions[words[1]] = body(pending, command._replace(words=words[2:]))
            elif len(words) == 1 and command.after == "(" and words[0] not in KEYWORDS:
                self.functions[words[0]] = body(pending, command._replace(words=()))
            else:
                self._step(command)

    def _step(self, command: Command) -> None:
        words = list(command.words)
        while words and words[0] in KEYWORDS:
            keyword = words.pop(0)
            if keyword in OPENERS:
                self._open()
            elif keyword in ("else", "elif"):
                self._next_branch()
            elif keyword in ("fi", "done", "esac"):
                self._close()
            if keyword in ("for", "select") and words:
                for name in re.findall(r"\w+", words[-1]) if words[0] == "let" else words[:1]:
                    self.scope.values[name] = unknown(name)
            if keyword in ("for", "select", "case"):
                words = []
        # In `a && b && c`, c runs only after b, so the rest of the chain is one branch.
        if command.before == "||" or (command.before == "&&" and self.may_fail):
            self._open()
            self.chained += 1
        self.may_fail = not words or not SURE_TO_SUCCEED.fullmatch(words[0])
        self._simple(words, command.line)
        while self.chained and command.after not in ("&&", "|"):
            self.chained -= 1
            self._close()
        if command.after == "(" and not words:
            self.subshells.append(dict(self.scope.values))
        elif command.after == ")" and self.subshells:
            self.scope.values = self.subshells.pop()
        elif command.after.startswith(";;"):
            self._next_branch()

    def _open(self) -> None:
        self.blocks.append((dict(self.scope.values), []))

    def _next_branch(self) -> None:
        if self.blocks:
            before, branches = self.blocks[-1]
            branches.append(self.scope.values)
            self.scope.values = dict(before)

    def _close(self) -> None:
        self._next_branch()
        if self.blocks:
            before, branches = self.blocks.pop()
            for name in {name for branch in branches for name in branch}:
                others = [b.get(name) for b in branches if b.get(name) != before.get(name)]
                if others:
                    self.scope.values[name] = merged(name, before.get(name), others)

    def _assign(self, raw: str) -> str | None:
        if not (match := ASSIGNMENT.fullmatch(raw)):
            return None
        name, appended, text = match.groups()
        old = self.scope.values.get(name, "") if appended else ""
        if text.startswith("("):
            raws = [word for command in commands(text[1:-1]) for word in command.words]
            kept = old if isinstance(old, tuple) else (old,) if old else ()
            self.scope.values[name] = (*kept, *self._expand(raws))
        else:
            self.scope.values[name] = joined(old) + self.scope.word(text)
        if self.export_all:
            self.exported.add(name)
        return name

    def _expand(self, raws: Sequence[str]) -> list[str]:
        return [word for raw in raws for word in self.scope.words(raw)]

    def _simple(self, raws: list[str], line: int) -> None:
        count = next((n for n, raw in enumerate(raws) if not ASSIGNMENT.fullmatch(raw)), len(raws))
        if count == len(raws) or raws[0] in DECLARERS:
            names = [self._assign(raw) or raw for raw in raws]
            if raws[:1] == ["export"] or "-x" in raws:
                self.exported.update(names)
            return
        words = self._expand(raws[count:])
        if not words or self._builtin(words[0], words[1:], line):
            return
        values = self.scope.values
        env = {name: joined(values[name]) for name in self.exported if name in values}
        env.update(
            (raw.partition("=")[0], self.scope.word(raw.partition("=")[2])) for raw in raws[:count]
        )
        folder = joined(values.get("PWD", unknown("PWD")))
        site = replace(
            self.site,
            env=env,
            env_open=self.scope.open_ended,
            workdir=self.site.workdir if folder == self.start else folder,
        )
        found = invocation.launches(words, site, line, self.depth + 1, self.containers)
        self.found += found
        if not found:
            self.site = after_install(words, self.site)
            if re.search(r"\bray start\b|multi-node-serving", " ".join(words)):
                self.site = replace(self.site, several_nodes=True)

    def _builtin(self, name: str, words: list[str], line: int) -> bool:
        values = self.scope.values
        if name in self.functions:
            self._call(name, words)
        elif name in ("cd", "pushd", "popd"):
            values["PWD"] = os.path.join(
                joined(values.get("PWD", "")), words[-1] if words else unknown("PWD")
            )
        elif name == "unset":
            for word in words:
                values.pop(word, None)
        elif name in ("read", "mapfile", "readarray", "getopts", "let") or (name, *words[:1]) == (
            "printf",
            "-v",
        ):
            values.update(
                (word, unknown(word)) for word in re.findall(r"[A-Za-z_]\w*", " ".join(words))
            )
        elif name == "shift":
            self._set_arguments([unknown("@")])
        elif name == "set" and words[:1] == ["--"]:
            self._set_arguments(words[1:])
        elif name == "set":
            self.export_all |= any(re.fullmatch(r"-\w*a\w*|allexport", word) for word in words)
        elif name in ("source", ".") and words:
            self._source(words[0], line)
        else:
            return False
        return True

    def _source(self, name: str, line: int) -> None:
        if re.search(r"(activate|conda\.sh|set_env\.sh|bashrc|profile)$|/profile\.d/", name):
            return
        text = replace(self.site, workdir=joined(self.scope.values.get("PWD", ""))).read(name)
        if text is None or self.depth >= DEEPEST:
            self.scope.open_ended = True
            self.scope.values.update((n, unknown(n)) for n in list(self.scope.values) if n != "PWD")
            return
        self.depth += 1
        self._run([command._replace(line=line) for command in commands(text)])
        self.depth -= 1

    def _call(self, name: str, arguments: list[str]) -> None:
        self.called.add(name)
        if self.depth >= DEEPEST:
            return
        outer = {n: v for n, v in self.scope.values.items() if n.isdecimal() or n in "@*"}
        own = {
            word.partition("=")[0]
            for c in self.functions[name]
            if c.words[:1] == ("local",)
            for word in c.words[1:]
        }
        outer.update((n, self.scope.values[n]) for n in own if n in self.scope.values)
        self._set_arguments(arguments)
        self.depth += 1
        self._run(self.functions[name])
        self.depth -= 1
        left = {
            n: v
            for n, v in self.scope.values.items()
            if not (n.isdecimal() or n in "@*" or n in own)
        }
        self.scope.values = left | outer


def body(pending: Iterator[Command], first: Command) -> list[Command]:
    """A function's commands, up to the brace that closes it."""
    listed, depth = [first], first.words.count("{")
    for command in pending:
        listed.append(command)
        depth += command.words.count("{") - command.words.count("}")
        if command.words and depth <= 0:
            break
    return listed


def merged(name: str, before: Value | None, others: list[Value | None]) -> Value:
    """What is sure after branches that changed a value: at most the flags that they added to."""
    if isinstance(before, tuple) and all(
        isinstance(o, tuple) and o[: len(before)] == before for o in others
    ):
        return (*before, unknown("@"))
    if (
        isinstance(before, str)
        and " " in before
        and all(isinstance(o, str) and o.startswith(before + " ") for o in others)
    ):
        return f"{before} {unknown('@')}"
    return unknown(name)
