"""Seeded random launches: a generated checkpoint, some damage, and some flags."""

import json
import random
import re
from pathlib import Path
from typing import Any

from tools import checkpoints

Case = dict[str, Any]
FAMILIES = {
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "qwen3_moe": "Qwen3MoeForCausalLM",
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
}
HEADS = ((28, 4), (32, 8), (24, 8), (40, 10), (9, 3), (16, 16), (12, 2))
HEAD_SIZE, LAYERS, LENGTH = 64, 2, 8192
DROPS = (
    "lm_head", "embed_tokens", r"model\.norm", r"layers\.1\.", r"layers\.0\.self_attn\.o_proj",
    r"layers\.1\.input_layernorm",
)  # fmt: skip
EDITS: tuple[dict[str, Any], ...] = (
    {"vocab_size": 40000},
    {"num_hidden_layers": LAYERS + 1},
    {"hidden_size": 4096},
    {"architectures": ["UnheardForCausalLM"], "model_type": "unheard"},
    {
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 4.0,
            "original_max_position_embeddings": LENGTH,
        }
    },
    {"rope_scaling": {"rope_type": "linear"}},
    {"torch_dtype": "float32"},
    {"quantization_config": {"quant_method": "unheard"}},
)
FLAGS = (
    "--max-model-len 4K", "--max-model-len 16K", "--dtype half", "--dtype bf16", "--runner pooling",
    "-pp 2", "--enable-expert-parallel", "-q awq", "--enforce-eager", "--task generate",
    "--max-num-batched-tokens 64 --max-num-seqs 128", "--gpu-memory-utilization 90",
    "--enable-auto-tool-choice", "--swap-space 0", "--tokenizer-mode mistral",
)  # fmt: skip
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "<|im_end|>": 2}, "merges": []},
}


def draw(seed: int) -> Case:
    dice = random.Random(seed)
    heads, kv_heads = dice.choice(HEADS)
    tp = dice.choice((1, 1, 1, 1, 2, 2, 3, 4, 4, 5, 7, 8))
    flags = dice.choice(FLAGS).split() if dice.random() < 0.35 else []
    return {
        "seed": seed,
        "family": dice.choice(list(FAMILIES)),
        "sizes": [
            heads,
            kv_heads,
            dice.choice((1536, 4864, 8960)),
            dice.choice((32000, 49152, 50257)),
        ],
        "tied": dice.random() < 0.25,
        "drop": dice.choice(DROPS) if dice.random() < 0.15 else None,
        "edit": dice.choice(EDITS) if dice.random() < 0.15 else {},
        "flags": ["-tp", str(min(tp, 4) if "-pp" in flags else tp), *flags],
    }


def build(case: Case, folder: Path) -> str:
    family = case["family"]
    heads, kv_heads, width, vocabulary = case["sizes"]
    config = {
        **checkpoints.identity(FAMILIES[family], family),
        **checkpoints.text_config(
            heads * HEAD_SIZE, LAYERS, heads, kv_heads, width, vocabulary, LENGTH
        ),
        **({"num_experts": 8, "moe_intermediate_size": 768} if family == "qwen3_moe" else {}),
        "head_dim": HEAD_SIZE,
        "tie_word_embeddings": case["tied"],
    }
    tensors = checkpoints.tensors_for(config)
    if family.startswith("qwen3"):
        norms = (
            f"model.layers.{n}.self_attn.{of}_norm.weight" for n in range(LAYERS) for of in "qk"
        )
        tensors |= dict.fromkeys(norms, (HEAD_SIZE,))
    kept = {name: s for name, s in tensors.items() if not re.search(case["drop"] or "^$", name)}
    checkpoints.write_model(folder, config | case["edit"], kept)
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    settings = {
        **checkpoints.TOKENIZER["tokenizer_config.json"],
        "tokenizer_class": "PreTrainedTokenizerFast",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)
