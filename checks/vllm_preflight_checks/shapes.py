"""Tensor shapes against the sizes in the config."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from vllm_preflight.plugin import Config, Problem, Release, Serving, Weights, error, rule, warning

PLAIN_DTYPES = ("BF16", "F16", "F32", "F8_E4M3")
VOCABULARY_ROWS = re.compile(
    r"(^|\.)(embed_tokens|wte|word_embeddings|tok_embeddings|lm_head)\.weight$"
)


def matrix(weights: Weights, name: str) -> tuple[int, ...] | None:
    shape = weights.shape(name)
    return shape if len(shape) == 2 and weights.dtype(name) in PLAIN_DTYPES else None


def stated_elsewhere(size: int, config: Config) -> bool:
    """A family may take the size from a key that we do not know."""
    return any(
        value == size and re.search("size|dim|width|vocab", key) for key, value in config.numbers()
    )


@rule(
    "weights.vocabulary-size",
    signatures=[r"^AssertionError\nat \S+vocab_parallel_embedding\.py:weight_loader"],
)
def vocabulary_size(config: Config, weights: Weights, serving: Serving) -> Iterator[Problem]:
    """The embeddings or the head have another number of rows than `vocab_size`.

    It happens when tokens are added for a fine-tune and only one of the two is updated.

    Predicts: `AssertionError` in `vocab_parallel_embedding.py`, with no message

    Fix: set `vocab_size` to the rows of the embeddings, and resize the head to match.
    """
    size = config.text.number("vocab_size")
    rows = {
        name: shape[0]
        for name in weights.text_loose
        if VOCABULARY_ROWS.search(name) and (shape := matrix(weights, name))
    }
    if not size or "splits_vocabulary" not in serving.traits or len(rows) > 2:
        return
    # A multimodal family may keep rows for media tokens that its head never predicts.
    extra_rows = "multimodal" in serving.traits and size in rows.values()
    for name, count in rows.items():
        unused = "lm_head" in name and (serving.runner == "pooling" or config.tied is not False)
        if (
            count == size
            or unused
            or stated_elsewhere(count, config)
            or (extra_rows and count > size)
        ):
            continue
        fix = (
            f"Set vocab_size to {count}."
            if len(set(rows.values())) == 1
            else "Call `resize_token_embeddings` on the model, and save it again."
        )
        yield error(
            f"{name} has {count:,} rows, and vocab_size is {size:,}.",
            fix,
            predicts="AssertionError, in vocab_parallel_embedding.py",
            where=config.text.where("vocab_size"),
        )
        return


class Axis(NamedTuple):
    """One axis of a tensor that layers have, and the size that a key of the config gives it."""

    tensor: str
    axis: int
    key: str
    size: int | None
    exact: bool = False
    """Whether vLLM also refuses a tensor that is too large, where it usually cuts it."""


def axes(config: Config) -> Iterator[Axis]:
    text = config.text
    heads, hidden = text.number("num_attention_heads"), text.number("hidden_size")
    yield Axis("input_layernorm.weight", 0, "hidden_size", hidden, exact=True)
    for tensor, axis in (("down", 1), ("up", 0), ("gate", 0)):
        yield Axis(
            f"mlp.{tensor}_proj.weight", axis, "intermediate_size", text.number("intermediate_size")
        )
    width_key = (
        "moe_intermediate_size" if text.number("moe_intermediate_size") else "intermediate_size"
    )
    for block, down in (("mlp", "down_proj"), ("block_sparse_moe", "w2")):
        yield Axis(f"{block}.gate.weight", 0, config.experts_key, config.experts, exact=True)
        yield Axis(f"{block}.experts.0.{down}.weight", 1, width_key, text.number(width_key))
    several_head_sizes = any("head_dim" in key and key != "head_dim" for key in text.stated)
    if heads and hidden and not text.get("kv_lora_rank") and not several_head_sizes:
        width = text.number("head_dim") or hidden // heads
        if "head_dim" in text.stated and text.number("head_dim"):
            yield Axis("self_attn.q_norm.weight", -1, "head_dim", width, exact=True)
        yield Axis("self_attn.o_proj.weight", 1, "num_attention_heads", heads * width)
        yield Axis(
            "self_attn.q_proj.weight",
            0,
            "num_attention_heads",
            heads * width * (2 if text.get("attn_output_gate") else 1),
        )
        if kv_heads := text.number("num_key_value_heads"):
            yield Axis("self_attn.k_proj.weight", 0, "num_key_value_heads", kv_heads * width)


@lru_cache(maxsize=2)
def first_mismatch(weights: Weights, config: Config) -> tuple[str, int, Axis] | None:
    if not weights.decoder:
        return None
    prefix, layers = weights.decoder
    for expected in axes(config):
        names = (f"{prefix}.{number}.{expected.tensor}" for number in layers)
        found = {
            name: shape[expected.axis]
            for name in names
            if len(shape := weights.shape(name)) > max(expected.axis, 0)
            and weights.dtype(name) in PLAIN_DTYPES
        }
        wrong = {name: size for name, size in found.items() if size != expected.size}
        if not expected.size or not wrong:
            continue
        name, size = next(iter(wrong.items()))
        # Layers of several widths are a design, and so is a query with a gate in it.
        varied = len(wrong) < len(found) and (len(wrong) > 1 or size > expected.size)
        gated = "q_proj" in name and size > expected.size
        other_key = (
            "intermediate" in expected.key
            and stated_elsewhere(size, config)
            and size != config.text.get("hidden_size")
        )
        across_heads = "q_norm" in name and size == expected.size * (
            config.text.number("num_attention_heads") or 0
        )
        transposed = expected.exact and expected.size in weights.shape(name)
        if not (varied or gated or other_key or across_heads or transposed):
            return name, size, expected
    hidden = Axis("", -1, "hidden_size", config.text.number("hidden_size"), exact=True)
    for name in (
        prefix.removesuffix("layers") + end for end in ("norm.weight", "embed_tokens.weight")
    ):
        width = (
            weights.shape(name)[-1]
            if weights.shape(name) and weights.dtype(name) in PLAIN_DTYPES
            else None
        )
        if width and hidden.size and width != hidden.size and not stated_elsewhere(width, config):
            return name, width, hidden
    return None


@rule(
    "weights.shape",
    signatures=[
        r"start \(\d+\) \+ length \(\d+\) exceeds dimension size",
        r"Attempted to load weight \(.{1,80}\) into parameter",
        "Tried to load weights of size",
        r"^AssertionError\nat \S+(?:linear|parameter)\.py:(?:weight_loader|load_)",
    ],
)
def shape(config: Config, weights: Weights, serving: Serving, vllm: Release) -> Iterator[Problem]:
    """The layers are of another width than the config says: the config belongs to another model.

    vLLM stops when a tensor is too small. It silently cuts most tensors that are too large.

    Predicts: `start (0) + length (4096) exceeds dimension size (3072).`

    Fix: use the config that was saved with these weights.
    """
    if serving.traits & {"splits_kv", "backend"} and (mismatch := first_mismatch(weights, config)):
        name, size, (_, _, key, expected, exact) = mismatch
        # Later releases pad an expert that is too narrow.
        too_small = size < (expected or 0) and not ("experts" in name and vllm >= "0.12.0")
        predicts = (
            f"start (0) + length ({expected}) exceeds dimension size ({size})."
            if too_small and not exact
            else None
        )
        yield (error if too_small or exact else warning)(
            f"{name} is {size:,} wide, where {key} makes it {expected:,}.",
            "Use the config.json that was saved with these weights.",
            predicts=predicts,
            where=config.text.where(key),
        )
