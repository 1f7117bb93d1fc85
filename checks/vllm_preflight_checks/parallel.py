"""Tensor, pipeline, expert and context parallelism against the model and the devices."""

import math
from collections.abc import Iterator

from vllm_preflight.plugin import (
    Config,
    Launch,
    Mend,
    Precision,
    Problem,
    Release,
    Serving,
    Target,
    Unknown,
    error,
    rule,
    warning,
)
from vllm_preflight_checks.plan import plan, resized
from vllm_preflight_checks.words import either, plural


@rule(
    "parallel.attention-heads",
    signatures=[r"attention heads \(\d+\) must be divisible by tensor parallel"],
)
def attention_heads(
    config: Config,
    launch: Launch,
    precision: Precision,
    target: Target,
    vllm: Release,
    serving: Serving | None = None,
) -> Iterator[Problem]:
    """The tensor parallel size does not divide the attention heads.

    Predicts: `Total number of attention heads (28) must be divisible by tensor parallel size (8).`

    Fix: use a size that the finding lists; each passes every check of this area.
    """
    if (
        launch.tensor_parallel > 1
        and not config.text.number("num_attention_heads")
        and not (serving and "attention_free" in serving.traits)
    ):
        raise Unknown("the config gives no num_attention_heads")
    yield from plan(config, launch, serving, precision, target, vllm).problems("attention-heads")


@rule(
    "parallel.key-value-heads",
    signatures=[
        r"assert (?:self\.)?total_num_kv_heads % [\w.]*tp_size",
        r"assert [\w.]*tp_size % self\.total_num_kv_heads",
    ],
)
def key_value_heads(
    config: Config,
    launch: Launch,
    serving: Serving,
    precision: Precision,
    target: Target,
    vllm: Release,
) -> Iterator[Problem]:
    """The key-value heads can be neither split over the devices nor copied to them evenly.

    Predicts: `AssertionError: 8 is not divisible by 3`, or a bare `AssertionError`

    Fix: use a size that the finding lists.
    """
    yield from plan(config, launch, serving, precision, target, vllm).problems("key-value-heads")


@rule(
    "parallel.vocabulary",
    signatures=[r"\b\d+ is not divisible by \d+.*vocab_parallel_embedding\.py"],
)
def vocabulary(
    config: Config,
    launch: Launch,
    serving: Serving,
    precision: Precision,
    target: Target,
    vllm: Release,
) -> Iterator[Problem]:
    """The tensor parallel size does not divide the vocabulary, padded to a multiple of 64.

    Predicts: `AssertionError: 152064 is not divisible by 7`

    Fix: use a size that the finding lists.
    """
    yield from plan(config, launch, serving, precision, target, vllm).problems("vocabulary")


@rule("parallel.mlp-width", signatures=[r"assert (?:all\(output_size|intermediate_size) %"])
def mlp_width(
    config: Config,
    launch: Launch,
    serving: Serving,
    precision: Precision,
    target: Target,
    vllm: Release,
) -> Iterator[Problem]:
    """The tensor parallel size does not divide the width of the MLP, or of the experts.

    Predicts: `AssertionError: 18944 is not divisible by 7`, or a bare `AssertionError`

    Fix: use a size that the finding lists or, for experts, `--enable-expert-parallel`.
    """
    yield from plan(config, launch, serving, precision, target, vllm).problems("mlp-width")


@rule(
    "parallel.vision-heads",
    signatures=[r"\b\d+ is not divisible by \d+.*models/\w*(?:_vl|vit|clip|siglip|vision)\w*\.py"],
)
def vision_heads(
    config: Config,
    launch: Launch,
    serving: Serving,
    precision: Precision,
    target: Target,
    vllm: Release,
) -> Iterator[Problem]:
    """The tensor parallel size does not divide the vision tower's heads or MLP width.

    Predicts: `AssertionError: 12 is not divisible by 8`

    Fix: add `--mm-encoder-tp-mode data` where the model supports it, or use a size that the finding
    lists.
    """
    yield from plan(config, launch, serving, precision, target, vllm).problems("vision-heads")


@rule(
    "quantization.alignment",
    signatures=[
        "size is not aligned with the quantized weight shape",
        "is not divisible by (?:weight quantization block|min_thread_|group_size)",
    ],
)
def alignment(
    config: Config,
    launch: Launch,
    serving: Serving,
    precision: Precision,
    target: Target,
    vllm: Release,
) -> Iterator[Problem]:
    """Each device's share of a layer is no whole number of quantization groups or blocks.

    Predicts: `The input size is not aligned with the quantized weight shape.`

    Fix: use a size that the finding lists or, for experts, `--enable-expert-parallel`.
    """
    yield from plan(config, launch, serving, precision, target, vllm).problems("alignment")


def local_replicas(launch: Launch) -> int:
    """The data parallel ranks that this node runs."""
    if launch.given("data_parallel_size_local"):
        return int(launch.get("data_parallel_size_local"))
    one_each = launch.given("data_parallel_rank") or launch.get("data_parallel_external_lb")
    return 1 if one_each else launch.data_parallel


def may_join_ray(launch: Launch, target: Target) -> bool:
    """Whether a vLLM that turns to Ray by itself may find a cluster."""
    replica = launch.tensor_parallel * launch.pipeline_parallel
    if (
        launch.text("distributed_executor_backend")
        or not target.devices
        or replica <= len(target.devices)
    ):
        return False
    # Where the host is unknown, a whole node's worth of devices for each stage is the sign.
    whole_nodes = len(target.devices) >= 8 or (
        launch.pipeline_parallel > 1 and launch.tensor_parallel == len(target.devices) > 2
    )
    return "RAY_ADDRESS" in target.env or bool(target.host.get("ray_cluster", whole_nodes))


@rule(
    "parallel.device-count",
    signatures=[
        "larger than the number of available GPUs",
        r"number of required \w+ exceeds the total number",
        "invalid device ordinal",
        r"local rank \d+ is out of bounds",
    ],
)
def device_count(
    launch: Launch,
    target: Target,
    vllm: Release,
    config: Config | None = None,
    serving: Serving | None = None,
    precision: Precision | None = None,
) -> Iterator[Problem]:
    """TP x PP x DP needs more devices than the launch can see.

    Ray, `--nnodes` and an external launcher may bring more. Before 0.11.1 vLLM turns to Ray by
    itself: that is a warning where a cluster may be running.

    Predicts: `World size (16) is larger than the number of available GPUs (8) in this node.`

    Fix: lower the sizes, check `CUDA_VISIBLE_DEVICES`, or name a multi-node executor.
    """
    backends = {launch.text("distributed_executor_backend"), launch.text("data_parallel_backend")}
    other_nodes = backends - {"", "mp", "uni"} or launch.count("nnodes") > 1
    no_hardware = launch.interface == "hook" and target.devices is None
    if other_nodes or no_hardware or "cpu" in target.packages.get("vllm", ""):
        return
    sizes = {
        "TP": launch.tensor_parallel,
        "PP": launch.pipeline_parallel,
        "DP": local_replicas(launch),
        "PCP": launch.count("prefill_context_parallel_size"),
    }
    needed, seen = math.prod(sizes.values()), len(target.visible_devices())
    if needed <= seen:
        return
    product = (
        " x ".join(f"{name} {size}" for name, size in sizes.items() if size > 1) or "The launch"
    )
    hidden = "".join(
        f" with {name}={value!r}"
        for name, value in target.env.items()
        if name.endswith("VISIBLE_DEVICES")
    )
    message = (
        f"{product} needs {plural(needed, 'device')}, and {seen} {'is' if seen == 1 else 'are'} "
        f"visible{hidden}."
    )
    room = seen // (needed // sizes["TP"])
    fits = (
        plan(config, launch, serving, precision, target, vllm).sizes(room)
        if config and precision
        else list(range(1, room + 1))
    )
    fix = (
        f"Use --tensor-parallel-size {either(fits)}."
        if fits
        else "Lower the parallel sizes, or make more devices visible."
    )
    fix += " For several nodes, add --distributed-executor-backend ray." if seen else ""
    predicts = (
        f"World size ({needed}) is larger than the number of available GPUs ({seen}) in this node."
    )
    report = warning if vllm < "0.11.1" and may_join_ray(launch, target) else error
    yield report(
        message,
        fix,
        predicts=predicts if vllm >= "0.13.0" else None,
        mends=resized(fits, sizes["TP"]),
    )


@rule(
    "parallel.layout",
    since="0.9.0",
    signatures=[
        r"data_parallel_size_local \(\d+\) must be",
        "must be divisible by nnodes",
        "must evenly divide the total world size",
    ],
)
def layout(launch: Launch) -> Iterator[Problem]:
    """The data parallel ranks of this node, or the nodes, do not fit the whole.

    Predicts: `data_parallel_size_local (4) must be <= data_parallel_size (2)`, `world_size=2 must
    be divisible by nnodes=3.`

    Fix: correct the size that the finding names.
    """
    local, nodes = launch.get("data_parallel_size_local", 0), launch.count("nnodes")
    world = (
        launch.tensor_parallel
        * launch.pipeline_parallel
        * launch.data_parallel
        * launch.count("prefill_context_parallel_size")
    )
    if local > launch.data_parallel:
        predicts = (
            f"data_parallel_size_local ({local}) must be <= data_parallel_size "
            f"({launch.data_parallel})"
        )
        yield error(
            f"--data-parallel-size-local is {local}, more than the {launch.data_parallel} ranks "
            "in all.",
            "Lower it, or raise --data-parallel-size.",
            predicts=predicts,
        )
    if world % nodes:
        yield error(
            f"{plural(world, 'worker')} cannot be spread evenly over {nodes} nodes.",
            "Change --nnodes, or the parallel sizes.",
            predicts=f"world_size={world} must be divisible by nnodes={nodes}.",
        )


@rule("parallel.pipeline", signatures=["Pipeline parallelism is (?:not|only) supported for"])
def pipeline(launch: Launch, serving: Serving) -> Iterator[Problem]:
    """Pipeline parallelism on an architecture that does not support it.

    Predicts: `Pipeline parallelism is not supported for this model.`

    Fix: use tensor parallelism instead.
    """
    if launch.pipeline_parallel > 1 and "pipeline" not in serving.traits:
        message = f"{serving.architecture} does not support pipeline parallelism in this vLLM."
        yield error(
            message,
            "Leave out --pipeline-parallel-size, and use --tensor-parallel-size.",
            predicts="Pipeline parallelism is not supported for this model.",
            mends=[
                Mend(
                    {
                        "pipeline_parallel_size": None,
                        "tensor_parallel_size": launch.tensor_parallel * launch.pipeline_parallel,
                    }
                )
            ],
        )


@rule(
    "parallel.expert",
    since="0.8.0",
    signatures=["Number of experts in the model must be greater than 0"],
)
def expert(config: Config, launch: Launch, serving: Serving) -> Iterator[Problem]:
    """`--enable-expert-parallel` on a model with no experts.

    Predicts: `Number of experts in the model must be greater than 0 when expert parallelism is
    enabled.`

    Fix: leave the flag out.
    """
    if (
        launch.get("enable_expert_parallel")
        and not config.experts
        and not any("expert" in key and value for key, value in config.numbers())
    ):
        predicts = (
            "Number of experts in the model must be greater than 0 when expert parallelism is "
            "enabled."
        )
        yield error(
            "--enable-expert-parallel needs a mixture of experts, and this model is dense.",
            "Leave the flag out.",
            predicts=predicts,
            mends=[Mend({"enable_expert_parallel": None})],
        )


@rule(
    "parallel.context",
    since="0.10.2",
    signatures=["when enable decode context parallel", "must be divisible by dcp_size"],
)
def context(config: Config, launch: Launch, vllm: Release) -> Iterator[Problem]:
    """A decode context parallel size that TP and the key-value heads do not allow.

    Without MLA it only spreads copies of a key-value head, so TP must exceed their number.

    Predicts: `tensor parallel size 2 must be greater than total num kv heads 8 when enable decode
    context parallel`

    Fix: use a size that the finding lists.
    """
    size, tp = launch.count("decode_context_parallel_size"), launch.tensor_parallel
    if size == 1 or launch.count("prefill_context_parallel_size") > 1:
        return
    allowed, why = (
        [n for n in range(1, min(tp, 1024) + 1) if tp % n == 0],
        f"must divide the tensor parallel size, {tp}",
    )
    if size in allowed and vllm >= "0.11.1" and not config.text.get("kv_lora_rank"):
        kv = config.text.need("num_key_value_heads")
        allowed = [
            n
            for n in allowed
            if n == 1 or (n <= tp // kv and config.text.need("num_attention_heads") // kv % n == 0)
        ]
        why = (
            "needs as many copies of each key-value head, "
            f"and TP {tp} makes {max(tp // kv, 1)} of each of the {kv}"
        )
    if size not in allowed:
        yield error(
            f"--decode-context-parallel-size {size} {why}.",
            f"Use --decode-context-parallel-size {either(allowed)}.",
            mends=[Mend({"decode_context_parallel_size": max(n for n in allowed if n < size)})],
        )
