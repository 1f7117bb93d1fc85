"""Find what a checkpoint's layers lack, from their own regularity."""

import re
from collections import Counter
from functools import lru_cache

from vllm_preflight.plugin import Config, Weights
from vllm_preflight_checks.loading import is_norm

# Modules that no family leaves out of a layer that has their neighbours.
ESSENTIAL = re.compile(
    r"(q|k|v|o|qkv|out|gate|up|down|gate_up)_proj|c_(attn|proj|fc)|fc[12]|w[123]|dense\w*|query\w*|key|value"
)
SHARED_KEYS = re.compile(r"k_(proj|norm)|v_(proj|norm)")
SHARING_SETTINGS = re.compile(r"kv_shar|k_eq_v|cla_|use_cla|yoco|mb_per_layer")
# Settings by which a family gives each layer a structure of its own.
PER_LAYER = (
    "block_configs",
    "hybrid_override_pattern",
    "layers_block_type",
    "hybrid_layer_ids",
    "block_types",
    "no_op_layers",
)


def modules(tensors: frozenset[str]) -> frozenset[str]:
    """`mlp.down_proj` for `mlp.down_proj.weight`, so that quantized and plain layers compare equal."""
    return frozenset(module for name in tensors if (module := name.rpartition(".")[0]))


@lru_cache(maxsize=2)
def gaps(weights: Weights, config: Config) -> list[str]:
    """The tensors that some layers lack, and the layers like them have."""
    decoder = weights.decoder
    if not decoder or any(config.text.get(key) for key in PER_LAYER):
        return []
    depth = config.text.number("num_hidden_layers") or len(decoder.layers)
    layers = {number: tensors for number, tensors in decoder.layers.items() if number < depth}
    forms = Counter(layers.values())
    shares_keys = any(
        SHARING_SETTINGS.search(key) and value for key, value in config.text.stated.items()
    )
    lacking = {form: lacks(form, forms, shares_keys) for form in forms}
    return [
        f"{decoder.prefix}.{number}.{name}"
        for number, form in layers.items()
        for name in lacking[form]
        if number or not is_norm(name) or "input_layernorm" in name
    ]


def lacks(form: frozenset[str], forms: Counter[frozenset[str]], shares_keys: bool) -> list[str]:
    own = modules(form)
    found = set(incomplete_blocks(own))
    for other, count in forms.items():
        if not form < other:
            continue
        rare = count >= forms[form]
        parents = {module.rpartition(".")[0] for module in own}
        for name in other - form:
            module, _, leaf = name.rpartition(".")
            parent, _, last = module.rpartition(".")
            if leaf not in ("weight", "qweight", "weight_packed", "bias") or (
                shares_keys and SHARED_KEYS.fullmatch(last)
            ):
                continue
            usual = ESSENTIAL.fullmatch(last) or re.search(
                r"layernorm$|^[qk]_norm$|^ln_\d$", last.lower()
            )
            # Layers of another kind have whole blocks of their own, such as an indexer or experts.
            in_shared_block = (
                parent in parents
                or parent in ("mlp", "self_attn")
                or bool(re.search(r"experts\.\d+$", parent))
            )
            if (
                usual
                and in_shared_block
                and (rare or (parent in parents and ESSENTIAL.fullmatch(last) and leaf != "bias"))
            ):
                found.add(name)
    return sorted(found)


def incomplete_blocks(own: frozenset[str]) -> list[str]:
    """Blocks that cannot work as they are, even if every layer has them so."""
    wholes = {
        ("gate_proj", "up_proj"): "down_proj",
        ("gate_up_proj",): "down_proj",
        ("down_proj", "gate_proj"): "up_proj",
        ("k_proj", "q_proj", "v_proj"): "o_proj",
        ("k_proj", "o_proj", "v_proj"): "q_proj",
    }
    blocks: dict[str, list[str]] = {"mlp": [], "self_attn": []}
    for module in own:
        parent, _, rest = module.partition(".")
        if parent in blocks and not is_norm(rest) and "rotary" not in rest:
            blocks[parent].append(rest)
    return [
        f"{parent}.{wholes[key]}.weight"
        for parent, parts in blocks.items()
        if (key := tuple(sorted(parts))) in wholes
    ]
