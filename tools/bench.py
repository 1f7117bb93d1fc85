"""Whole-process CPU time of a check, beside a bare Python that only parses the same files."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import checkpoints

RUNS = 15
ON_ONE_RELEASE = ("--with", "vllm==0.35.0", "--gpus", "8xB200", "-tp", "4", "-pp", "2")
FLOOR = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    with path.open("rb") as file:
        if path.suffix == ".safetensors":
            json.loads(file.read(int.from_bytes(file.read(8), "little")))
        elif path.name in ("config.json", "model.safetensors.index.json"):
            json.load(file)
"""
LARGE = {
    **checkpoints.identity("Qwen3MoeForCausalLM", "qwen3_moe"),
    **checkpoints.text_config(4096, 60, 32, 8, 12288, 151936, 40960),
    "num_experts": 500,
    "moe_intermediate_size": 1536,
}


def measure(command: list[str]) -> str:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    seconds, peak = [], 0
    for _ in range(RUNS + 1):
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=env)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"bench: {command} failed")
        seconds.append(usage.ru_utime + usage.ru_stime)
        peak = max(peak, usage.ru_maxrss)
    return f"{statistics.median(seconds[1:]):.3f} s {peak >> 10:4} MB"


def main() -> None:
    tool = str(Path(sys.executable).with_name("vllm-preflight"))
    with tempfile.TemporaryDirectory() as scratch:
        for label, config in (("7B", checkpoints.QWEN_7B), ("90,000 tensors", LARGE)):
            folder = str(checkpoints.write_model(Path(scratch, label), config))
            commands = {
                "floor": [sys.executable, "-c", FLOOR, folder],
                "one release": [tool, folder, *ON_ONE_RELEASE],
                "every release": [tool, folder],
            }
            for name, command in commands.items():
                print(f"{label:16}{name:15}{measure(command)}")


if __name__ == "__main__":
    main()
