import os
import subprocess
from pathlib import Path

import pytest

from tools import checkpoints

ROOT = Path(__file__).parent.parent
AMBIENT = ("VLLM_", "HF_", "HUGGINGFACE_", "ASCEND_", "MODELSCOPE_", "GIT_", "PRE_COMMIT")


@pytest.fixture(autouse=True)
def own_machine(tmp_path, monkeypatch):
    """No test sees this machine's settings or caches, and none can reach a real hub."""
    for name in set(os.environ) - {"GIT_SSL_CAINFO"}:
        if name.startswith(AMBIENT) or name.endswith(("_VISIBLE_DEVICES", "_COLOR", "COLUMNS")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(tmp_path):
    return checkpoints.write_model(tmp_path / "model", checkpoints.QWEN_7B)


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    library, source = folder / "libnvidia-ml.so.1", ROOT / "tools/stand_in_nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return folder
