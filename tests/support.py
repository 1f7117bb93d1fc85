"""Helpers that run the product as its users do."""

import json
import os
import resource
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
TOOL = str(Path(sys.executable).with_name("vllm-preflight"))


def run(*words, stdin=None, **env):
    variables = {name: value for name, value in {**os.environ, **env}.items() if value is not None}
    done = subprocess.run(
        [TOOL, *map(str, words)], capture_output=True, text=True, env=variables, input=stdin
    )
    assert "Traceback" not in done.stderr
    return done


def report(*words, **env):
    done = run(*words, "--format", "json", **env)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def ids(found, severity="error"):
    findings = (found if isinstance(found, dict) else found.to_dict())["findings"]
    return [finding["check"] for finding in findings if finding["severity"] == severity]


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, (str, bytes)) else json.dumps(content)
        path.write_bytes(text.encode() if isinstance(text, str) else text)


def environment(folder, packages, files=None):
    """A real virtual environment whose packages are only metadata, and fail if imported."""
    venv.create(folder, symlinks=True)
    site = next(Path(folder).glob("lib/python*/site-packages"))
    for name, version in packages.items():
        module = name.replace("-", "_")
        write(
            site,
            {
                f"{module}-{version}.dist-info/METADATA": "",
                f"{module}/__init__.py": "raise SystemExit('imported')",
            },
        )
    write(site, files or {})
    return Path(folder, "bin/python")


def program(folder, name, script):
    """Put a shell script on a PATH that has little else."""
    write(folder, {name: f"#!/bin/sh\n{script}\n"})
    Path(folder, name).chmod(0o755)
    return f"{folder}:/usr/bin:/bin"


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
