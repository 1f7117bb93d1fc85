"""Tensor shapes against the sizes in the config."""

import re
from collections.abc import Iterator

from vllm_preflight.plugin import Config, Problem, Serving, Weights, error, rule, warning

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


@rule("weights.vocabulary-size")
def vocabulary_size(config: Config, weights: Weights, serving: Serving) -> Iterator[Problem]:
    """The embeddings or the head have another number of rows than `vocab_size`.

    It happens when tokens are added for a fine-tune and only one of the two is updated.

    Predicts: `AssertionError` in `vocab_parallel_embedding.py`, with no message

    Fix: set `vocab_size` to the rows of the embeddings, and resize the head to match.
    """
    size = config.text.number("vocab_size")
    names = [name for name in weights.text_loose if VOCABULARY_ROWS.search(name)]
    unused_head = serving.runner == "pooling" or config.tied is not False
    rows = {
        name: shape[0]
        for name in names
        if (shape := matrix(weights, name)) and not (unused_head and "lm_head" in name)
    }
    if not size or "splits_vocabulary" not in serving.traits or len(names) > 2:
        return
    # A multimodal family may keep rows for media tokens that its head never predicts.
    extra_rows = "multimodal" in serving.traits and size in rows.values()
    for name, count in rows.items():
        if (
            count != size
            and not stated_elsewhere(count, config)
            and not (extra_rows and count > size)
        ):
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


def expected_sizes(config: Config) -> Iterator[tuple[str, int, str, int | None]]:
    """A tensor of each layer, one of its axes, and the key and size that the config gives for it."""
    text = config.text
    heads, hidden = text.number("num_attention_heads"), text.number("hidden_size")
    yield "input_layernorm.weight", 0, "hidden_size", hidden
    yield "mlp.down_proj.weight", 1, "intermediate_size", text.number("intermediate_size")
    if (
        heads
        and hidden
        and not text.get("kv_lora_rank")
        and not any("head_dim" in key != "head_dim" for key in text.stated)
    ):
        width = text.number("head_dim") or hidden // heads
        yield "self_attn.o_proj.weight", 1, "num_attention_heads", heads * width
        if kv_heads := text.number("num_key_value_heads"):
            yield "self_attn.k_proj.weight", 0, "num_key_value_heads", kv_heads * width


@rule("weights.shape")
def shape(config: Config, weights: Weights, serving: Serving) -> Iterator[Problem]:
    """The layers are of another width than the config says: the config belongs to another model.

    vLLM stops when a tensor is too small. It silently cuts most tensors that are too large.

    Predicts: `start (0) + length (4096) exceeds dimension size (3072).`

    Fix: use the config that was saved with these weights.
    """
    if not weights.decoder or not serving.traits & {"splits_kv", "backend"}:
        return
    prefix, layers = weights.decoder
    for tensor, axis, key, size in expected_sizes(config):
        names = [f"{prefix}.{number}.{tensor}" for number in layers if tensor in layers[number]]
        found = {
            name: weights.shape(name)[axis]
            for name in names
            if weights.dtype(name) in PLAIN_DTYPES and len(weights.shape(name)) > axis
        }
        wrong = {name: actual for name, actual in found.items() if actual != size}
        if not size or not wrong:
            continue
        name, actual = next(iter(wrong.items()))
        by_design = stated_elsewhere(actual, config) and (
            key == "intermediate_size" and actual != config.text.get("hidden_size")
        )
        if (
            by_design
            or (1 < len(wrong) < len(found))
            or (actual > size and len(wrong) < len(found))
        ):
            continue
        report = error if actual < size or key == "hidden_size" else warning
        message = f"{name} is {actual:,} wide, where {key} makes it {size:,}."
        predicts = (
            f"start (0) + length ({size}) exceeds dimension size ({actual})."
            if actual < size
            else None
        )
        yield report(
            message,
            "Use the config.json that was saved with these weights.",
            predicts=predicts,
            where=config.text.where(key),
        )
        return
