"""The product as people install it: a wheel, a plugin beside it, and the real pre-commit."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, ids, report, run, write
from tools import checkpoints

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
GIT = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")


def call(*command, cwd=None):
    subprocess.run([*map(str, command)], cwd=cwd, check=True, capture_output=True)


def install(source, folder):
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source)
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip")
    return folder / "site"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_wheel_holds_both_packages_and_their_data(tmp_path, model):
    site = install(ROOT, tmp_path / "wheel")
    program = (
        "import vllm_preflight as v; print(v.__file__, v.check('model', tp=8).findings[0].check)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], env={**os.environ, "PYTHONPATH": str(site)}, text=True
    )
    assert output.split() == [str(site / "vllm_preflight/__init__.py"), "parallel.attention-heads"]
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {
        "vllm_preflight",
        "vllm_preflight_checks",
    }


def test_the_documented_plugin_works_once_installed(tmp_path, model):
    page = "writing-a-check.md"
    write(
        "plugin",
        {"site_checks.py": example(page, "python"), "pyproject.toml": example(page, "toml")},
    )
    env = {"PYTHONPATH": str(install("plugin", tmp_path / "wheel"))}
    assert ids(report(model, "--with", "vllm==0.11.0", **env)) == ["length.site-limit"]
    assert ids(report(model, "--with", "vllm==0.11.0", "--max-model-len", "16K", **env)) == []
    assert ids(report(model, "--with", "vllm==0.8.5", **env)) == []
    assert "gateway" in run("checks", "length.site-limit", **env).stdout


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("import nothing", "could not be loaded: ModuleNotFoundError"),
        ("@rule('host.mine')\ndef mine(launch):\n    yield 1 / 0", "ZeroDivisionError"),
        ("@rule('host.mine')\ndef mine(wether):\n    yield", "there is no fact 'wether'"),
        ("@rule('files.config')\ndef mine():\n    yield", "the id files.config is taken"),
    ],
)
def test_a_broken_plugin_is_a_warning_and_the_rest_run(tmp_path, model, source, says):
    write(
        "site",
        {
            "mine.py": f"from vllm_preflight.plugin import rule\n{source}",
            "mine-1.dist-info/entry_points.txt": "[vllm_preflight.checks]\nmine = mine",
        },
    )
    first, second = report(model, "-tp", "8", "--with", "vllm==0.11.0", PYTHONPATH="site")[
        "findings"
    ]
    assert (first["check"], second["severity"]) == ("parallel.attention-heads", "warning")
    assert says in second["message"]


def test_the_documented_python_runs(model):
    write(".", {"node.json": example("targets.md", "json").replace('"devices"', '"unused"')})
    scope = {}
    exec(example("usage.md", "python"), scope)
    assert scope["report"].ok


def test_the_documented_json_is_real(model):
    found = report(
        model,
        "-tp",
        "8",
        "--with",
        "vllm==0.11.0",
        "--gpus",
        "8xH100",
        "--select",
        "parallel,device.driver",
    )
    assert found == json.loads(example("usage.md", "json"))


def as_pointers(folder):
    write(
        folder,
        {path.name: POINTER for path in [*folder.glob("*.safetensors"), folder / "tokenizer.json"]},
    )


@pytest.fixture(scope="module")
def hook_repo(tmp_path_factory):
    """A commit of this working tree, as pre-commit would clone it."""
    repo = tmp_path_factory.mktemp("hook")
    for name in ("preflight", "checks"):
        shutil.copytree(ROOT / name, repo / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, repo)
    for step in (["init"], ["add", "."], ["commit", "-m", "hook"]):
        call(*GIT, *step, cwd=repo)
    return repo


def test_the_real_pre_commit(hook_repo, tmp_path, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "pre-commit"))
    revision = subprocess.check_output(
        ["git", "rev-parse", "HEAD"], cwd=hook_repo, text=True
    ).strip()
    repo, config = tmp_path / "repo", checkpoints.QWEN_VL_EMBEDDING_8B
    as_pointers(
        checkpoints.write_model(
            repo / "my model", config, checkpoints.tensors_for(config, head=False)
        )
    )
    call(*GIT, "init", cwd=repo)

    def hook(*args):
        entry = {
            "repo": str(hook_repo),
            "rev": revision,
            "hooks": [{"id": "vllm-preflight", "args": args}],
        }
        write(repo, {".pre-commit-config.yaml": {"repos": [entry]}})
        call(*GIT, "add", ".", cwd=repo)
        done = subprocess.run(
            [sys.executable, "-m", "pre_commit", "run"], cwd=repo, capture_output=True, text=True
        )
        return done.returncode, done.stdout

    status, output = hook()
    assert status == 0, output
    assert "warning[weights.missing-lm-head]" in output and "args: [--runner, pooling]" in output
    status, output = hook("--runner", "pooling", "--with", "vllm==0.11.0")
    assert status == 1 and "Upgrade to vLLM 0.13.0" in output
    healthy = ("--with", "vllm==0.19.1", "--runner", "pooling", "--served-model-name", "a")
    status, output = hook(*healthy)
    assert status == 0 and "Passes" in output
    call(*GIT, "commit", "-m", "model", cwd=repo)
    next(repo.glob("*/model-00002*")).unlink()
    status, output = hook(*healthy)
    assert status == 1 and "error[files.missing-shard]" in output


def hook_reports(*words, **env):
    return {entry["file"]: entry for entry in report("hook", *words, **env)["reports"]}


def test_the_hook_finds_each_model_once_and_nothing_else(tmp_path):
    for name in ("a", "deep/b"):
        checkpoints.write_model(Path(name), checkpoints.QWEN_7B)
    write(
        ".",
        {
            "a/1_Pooling/config.json": {},
            "app/config.json": {"port": 1},
            "a/README.md": "",
            "deep/b/config.json": "{",
        },
    )
    found = hook_reports(
        "a/1_Pooling/config.json", "a/config.json", "deep/b/config.json", "app/config.json"
    )
    assert {folder: ids(entry) for folder, entry in found.items()} == {
        "a": [],
        "deep/b": ["files.config"],
    }
    assert hook_reports("a/README.md", "app/config.json") == {}


def test_the_hook_tells_a_flags_file_from_a_changed_one(model):
    write(".", {"chat.jinja": "{{ x }}"})
    assert ids(hook_reports("--chat-template", "chat.jinja", "model/config.json")["model"]) == []


def test_the_hook_judges_no_hardware(model, driver):
    env = {"LD_LIBRARY_PATH": str(driver), "STAND_IN_GPUS": "Tesla T4,7,5,15360,15000,0"}
    assert (
        hook_reports("-tp", "4", "--dtype", "bfloat16", "model/config.json", **env)["model"][
            "verdict"
        ]
        == "passes"
    )


@pytest.mark.parametrize(
    ("settings", "errors"), [({"r": 64}, []), ({"r": 8, "use_dora": True}, ["lora.features"])]
)
def test_the_hook_judges_an_adapter_as_an_adapter(settings, errors):
    write(".", {"adapter_config.json": settings, "adapter_model.safetensors": POINTER})
    assert ids(hook_reports("adapter_config.json")["."]) == errors
