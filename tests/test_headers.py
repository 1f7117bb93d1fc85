"""The header reader, against the safetensors library."""

import random

import numpy
import pytest
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from vllm_preflight.model.headers import read_header
from vllm_preflight.model.store import FolderStore


def random_file(path, chance):
    shapes = [
        [chance.randrange(5) for _ in range(chance.randrange(4))]
        for _ in range(chance.randrange(1, 6))
    ]
    tensors = {
        f"层.{n}": numpy.zeros(shape, chance.choice(["f2", "f4", "i4", "u1"]))
        for n, shape in enumerate(shapes)
    }
    save_file(tensors, path, metadata={"format": "pt"})
    return tensors


@pytest.mark.parametrize("seed", range(20))
def test_it_reads_what_the_library_wrote(tmp_path, seed):
    tensors = random_file(tmp_path / "f", random.Random(seed))
    header = read_header(FolderStore(str(tmp_path)), "f")
    assert {name: entry.shape for name, entry in header.items()} == {
        name: tensor.shape for name, tensor in tensors.items()
    }


@pytest.mark.parametrize("seed", range(20))
def test_it_refuses_what_the_library_refuses(tmp_path, seed):
    chance, path = random.Random(seed), tmp_path / "f"
    random_file(path, chance)
    whole = path.read_bytes()
    for damaged in (
        whole[: chance.randrange(len(whole))],
        whole + b"\0",
        (1 << 62).to_bytes(8, "little") + whole[8:],
        whole.replace(b"shape", b"shapf"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(SafetensorError):
            safe_open(path, "numpy")
        assert not isinstance(read_header(FolderStore(str(tmp_path)), "f"), dict)
