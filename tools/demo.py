"""Three launches that fail and one that does not, on generated checkpoints: `make demo`."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import checkpoints

MACHINE = "--with vllm==0.11.0 --gpus 8xH100"
LAUNCHES = (
    ("An embedding model with no lm_head", "./Qwen3-VL-Embedding-8B --tp 8", 1),
    ("No room for a dummy video", "./GLM-4.1V-9B-Thinking --max-model-len 8192", 1),
    ("A tensor parallel size that the model cannot take", "./Qwen2.5-7B-Instruct --tp 8", 1),
    ("A healthy launch", "./Qwen2.5-7B-Instruct --tp 4", 0),
)


def write_models(folder: Path) -> None:
    embedding = checkpoints.QWEN_VL_EMBEDDING_8B
    headless = checkpoints.tensors_for(embedding, head=False)
    checkpoints.write_model(folder / "Qwen3-VL-Embedding-8B", embedding, headless)
    checkpoints.write_model(folder / "GLM-4.1V-9B-Thinking", checkpoints.GLM_VISION_9B)
    checkpoints.write_model(folder / "Qwen2.5-7B-Instruct", checkpoints.QWEN_7B)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_models(Path(folder))
        for title, launch, expected in LAUNCHES:
            print(f"\n# {title}\n$ vllm-preflight {launch} {MACHINE}", flush=True)
            command = [sys.executable, "-m", "vllm_preflight", *shlex.split(f"{launch} {MACHINE}")]
            if (status := subprocess.run(command, cwd=folder).returncode) != expected:
                sys.exit(f"demo: exit status {status}, where {expected} was expected")


if __name__ == "__main__":
    main()
