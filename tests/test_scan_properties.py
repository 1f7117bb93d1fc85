"""Seeded properties of the launch file readers."""

import contextlib
import random
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.launch_files import FILES
from vllm_preflight.catalog.release import identify
from vllm_preflight.errors import InputError
from vllm_preflight.scan import files, shell, verdict
from vllm_preflight.scan.found import Site
from vllm_preflight.target.gpus import suppose
from vllm_preflight.target.target import Target

SCRAPS = [*"'\"`$\\(){}[]#&|;:=-*<>\n\t \0", "${", "$(", "<<", "{{", "&a ", "*a", "fi", "null", "²"]
PIECES = [
    *("a", "${A}", '"$A"', "${B}", '"$B"', "${E}", '"$E"', "'$A b'", r"\ ", r"\$A", r'"\"\a"'),
    *("${N:-x}", '"${E:-x y}"', "${E-x}", "${A:+y}", '"${L[@]}"', "${L[*]}", '"$L"', "\\\n", " "),
    *('"${Z[@]}"', "${N:-$B}", '${A:+--k "$B"}', '${N:-"p q"}', '""', "\"${N:-'p'}\""),
]


def mutated(text, chance):
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice([*SCRAPS, ""]) + text[at + chance.choice([0, 1, 9]) :]
    return text


def words_of(script):
    [found] = shell.read(script, Site("."))
    return list(found.request.argv)


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused(name, model):
    chance, target = random.Random(name), Target(packages={"vllm": "0.11.0"})
    for number in range(80):
        text = mutated(FILES[name], chance)
        Path(name).write_text(text)
        launches = []
        with contextlib.suppress(InputError):
            launches = files.launches_in(name)
        assert all(1 <= found.line <= text.count("\n") + 1 for found in launches), text
        for found in launches if number < 8 else ():
            shown = str(verdict.judge(found, target, str(model), (), ()))
            assert "check broke" not in shown and "ue000" not in shown, text


def test_quoted_words_come_back():
    chance = random.Random(1)
    for _ in range(300):
        words = ["".join(chance.choices([*SCRAPS, "x"], k=chance.randrange(6))) for _ in range(4)]
        assert words_of(f"vllm serve {shlex.join(words)}") == words


def test_words_expand_as_in_bash():
    chance = random.Random(2)
    start = "A=1; B='two  words'; E=; L=(p 'q r'); Z=()\n"
    lines = ["vllm serve " + "".join(chance.choices(PIECES, k=4)) + " end\n" for _ in range(400)]
    echo = 'unset N; vllm() { shift; printf "%s|" "$@"; echo; }\n'
    done = subprocess.run(
        ["bash"], input=echo + start + "".join(lines), text=True, capture_output=True, check=True
    )
    for line, expected in zip(lines, done.stdout.splitlines(), strict=True):
        assert words_of(start + line) == expected.split("|")[:-1], line


def test_no_unknown_value_is_an_error(model):
    release = identify("0.16.0")
    target = Target(packages={"vllm": release.version}, devices=suppose("2xH100"))
    valued = [f for f in release.names("flags", "--") if "sets" not in release.lookup("flags", f)]
    assert len(valued) > 100
    for flag in valued:
        [found] = shell.read(f"vllm serve model {flag} $VALUE", Site("."))
        assert not verdict.judge(found, target, str(model), (), ()).findings, flag
