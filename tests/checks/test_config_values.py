from dataclasses import replace

from tests.checks.launches import GONE, Launch, pair, pairs

OLD = Launch(packages={"transformers": "4.57.1"})
NEW = Launch(vllm="0.35.0", packages={"transformers": "5.21.0"})
OWN_CODE = {"auto_map": {"AutoModelForCausalLM": "modeling_x.X"}}


def value(says, wrong, on=OLD, severity="error", **mend):
    failing = replace(on, config=wrong)
    return pair("files.config-values", says, failing, severity, **mend or {"config": {}})


test_sizes = pairs(
    value("In config.json, hidden_size is '3584'", {"hidden_size": "3584"}),
    value("hidden_size is 3584.0", {"hidden_size": 3584.0}, config={"note": float("inf")}),
    value("vocab_size is null", {"vocab_size": None}, config={"head_dim": None}),
    value("num_attention_heads is [28]", {"num_attention_heads": [28]}),
    value("num_attention_heads is 0", {"num_attention_heads": 0}),
    value("num_key_value_heads is 0", {"num_key_value_heads": 0}),
    value("num_hidden_layers is 0", {"num_hidden_layers": 0}),
    value("hidden_size is 1000", {"hidden_size": 10**400}),
    value("intermediate_size is '1'", {"intermediate_size": "1"}),
    value("head_dim is '128'", {"head_dim": "128"}, severity="warning"),
    value("is 32768.0", {"max_position_embeddings": 32768.0}, NEW, vllm="0.11.0", packages={}),
    value(
        "more than any memory holds",
        {"num_hidden_layers": 10**9},
        replace(OLD, flags="--load-format dummy"),
    ),
)

test_settings = pairs(
    value("rope_theta is '1e6'", {"rope_theta": "1e6"}, config={"rope_theta": [1e6] * 5}),
    value("rope_scaling is not a JSON object", {"rope_scaling": [4]}),
    value("must be true or false", {"tie_word_embeddings": 0}, NEW),
    value("must be true or false", {"tie_word_embeddings": "false"}, severity="warning"),
    value("rope_theta is null", {"rope_theta": None}, severity="warning"),
    value("must be a list", {"architectures": "Qwen2ForCausalLM"}, NEW),
    value("remove the key", {"quantization_config": None}, vllm=NEW.vllm, packages=NEW.packages),
    value("spelled bfloat16", {"torch_dtype": "bf16"}, config={"torch_dtype": GONE}),
    value("spelled float16", {"dtype": "torch.float16"}, packages={"transformers": "4.55.2"}),
    value("'auto', which torch does not know", {"torch_dtype": "auto"}),
    pair(
        "files.config-values",
        "In --hf-overrides, vocab_size is '1'",
        Launch("""--hf-overrides '{"vocab_size": "1"}'"""),
        flags="""--hf-overrides '{"quantization_config": null}'""",
    ),
)

test_clashes = pairs(
    value(
        "1 entries for 4 layers",
        {"layer_types": ["full_attention"]},
        config={"layer_types": ["full_attention"] * 4},
    ),
    value("does not divide the 28", {"num_key_value_heads": 3}, also=["weights.shape"], config={}),
)


def test_a_model_with_code_of_its_own_may_mean_anything_by_a_size():
    report = replace(OLD, config={"intermediate_size": None, **OWN_CODE}).report()
    assert report.verdict == "passes"
