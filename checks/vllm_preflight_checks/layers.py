"""Find what a checkpoint lacks, from its config and its own regularity."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from vllm_preflight.plugin import Config, Weights
from vllm_preflight_checks.loading import is_norm

Form = frozenset[str]
# Modules that no family leaves out of a block that has their neighbours.
ESSENTIAL = re.compile(
    r"(q|k|v|o|qkv|out|gate|up|down|gate_up)_proj|c_(attn|proj|fc)|(linear_)?fc[12]|w[123]"
    r"|dense\w*|query\w*|key|value|gate|qkv|proj"
)
USUAL_NORM = re.compile(r".*layernorm|[qk]_norm|ln_\d|norm\d", re.IGNORECASE)
LEAVES = ("weight", "qweight", "weight_packed", "bias")
SHARED_KEYS = re.compile(r"[kv]_(proj|norm)")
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
# A block that has just these modules cannot work without the last, even if every layer is so.
INCOMPLETE = {
    ("gate_proj", "up_proj"): "down_proj",
    ("gate_up_proj",): "down_proj",
    ("down_proj", "gate_proj"): "up_proj",
    ("k_proj", "q_proj", "v_proj"): "o_proj",
    ("k_proj", "o_proj", "v_proj"): "q_proj",
}
EMBEDDING = re.compile(r"(?!.*(position|token_type|[nN]orm)).*(embed|wte)")
TOWER = re.compile(r"vis(ion|ual).*\.(blocks|layers)")


@lru_cache(maxsize=4)
def decoder_gaps(weights: Weights, config: Config, needs_qkv_bias: bool) -> list[str]:
    decoder, text = weights.decoder, config.text
    if not decoder or any(text.get(key) for key in PER_LAYER):
        return []
    depth = text.number("num_hidden_layers") or len(decoder.layers)
    layers = {number: form for number, form in decoder.layers.items() if number < depth}
    forms = Counter(layers.values())
    shares_keys = any(SHARING_SETTINGS.search(key) and value for key, value in text.stated.items())
    lacking = {
        form: sorted(
            {*fewer_than_peers(form, forms, shares_keys), *incomplete(form, needs_qkv_bias)}
        )
        for form in forms
    }
    return [f"{decoder.prefix}.{n}.{name}" for n, form in layers.items() for name in lacking[form]]


@lru_cache(maxsize=2)
def tower_gaps(weights: Weights) -> list[str]:
    """vLLM often leaves a tower's last layers unused, so those may be absent."""
    if len(weights.stacks) == 1 and len(weights.loose) <= 3:
        return ["the vision tower's norms and layers"]
    found = []
    for prefix, layers in (stack for stack in weights.stacks if TOWER.search(stack.prefix)):
        forms = Counter(layers.values())
        usual, count = forms.most_common(1)[0]
        for number in (
            range(min(max(layers), 2 * len(layers)) - 1) if count > 0.8 * len(layers) else ()
        ):
            names = fewer_than_peers(layers[number], forms) if number in layers else usual
            found += [f"{prefix}.{number}.{name}" for name in sorted(names)]
    return found


def modules(form: Form) -> set[str]:
    return {name.rpartition(".")[0] for name in form} - {""}


def fewer_than_peers(form: Form, forms: Counter[Form], shares_keys: bool = False) -> Iterator[str]:
    """The tensors that a layer lacks, and that layers which have all of its own do have."""
    blocks = {module.rpartition(".")[0] for module in modules(form)}
    for other in (other for other in forms if form < other):
        outnumbered = forms[other] >= forms[form]
        for name in other - form:
            module, _, leaf = name.rpartition(".")
            block, _, last = module.rpartition(".")
            if leaf not in LEAVES or (shares_keys and SHARED_KEYS.fullmatch(last)):
                continue
            essential = ESSENTIAL.fullmatch(last)
            # Layers of another kind have whole blocks of their own, such as an indexer.
            common_block = block in blocks or re.fullmatch(r"mlp|self_attn|.*\.experts\.\d+", block)
            odd_one_out = outnumbered and common_block and (essential or USUAL_NORM.fullmatch(last))
            if odd_one_out or (essential and block and block in blocks and leaf != "bias"):
                yield name


def incomplete(form: Form, needs_qkv_bias: bool) -> Iterator[str]:
    own = modules(form)
    for block in ("mlp", "self_attn"):
        inside = (
            module.removeprefix(f"{block}.") for module in own if module.startswith(f"{block}.")
        )
        parts = tuple(sorted(part for part in inside if not is_norm(part) and "rotary" not in part))
        if parts in INCOMPLETE:
            yield f"{block}.{INCOMPLETE[parts]}.weight"
    if "self_attn.k_norm" in own and "self_attn.q_proj" in own and "self_attn.q_norm" not in own:
        yield "self_attn.q_norm.weight"
    norms = [module for module in own if is_norm(module) and "." not in module]
    if norms == ["post_attention_layernorm"] and "self_attn.q_proj" in own:
        yield "input_layernorm.weight"
    if (
        needs_qkv_bias
        and "self_attn.q_proj" in own
        and not any(n.endswith("_proj.bias") for n in form)
    ):
        yield "self_attn.qkv_proj.bias"


@lru_cache(maxsize=4)
def outer_gaps(weights: Weights, needs_embeddings: bool) -> list[str]:
    """The embeddings before the layers, and the final norm of a model that normalizes inputs."""
    if not weights.decoder:
        return []
    prefix, layers = weights.decoder
    home, first = prefix.removesuffix(prefix.rpartition(".")[2]), next(iter(layers.values()))
    outside, found = weights.text_kinds_outside_decoder, []
    if (
        needs_embeddings
        and not any(map(EMBEDDING.match, outside))
        and not any(
            len(weights.shape(n)) == 2 and weights.shape(n)[0] > 4096 and "head" not in n
            for n in outside
        )
    ):
        found.append(f"{home}embed_tokens.weight")
    if first & {"input_layernorm.weight", "ln_1.weight"} and not any(map(is_norm, outside)):
        found.append(f"{home}{'ln_f' if 'ln_1.weight' in first else 'norm'}.weight")
    return found
