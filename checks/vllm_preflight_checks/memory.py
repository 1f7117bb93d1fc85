"""Whether the weights and one request's KV cache fit the devices.

A launch is an error only if it fails at the kind end of the estimate's range, and a warning if it
fails inside the range.
"""

from collections.abc import Iterator

from vllm_preflight.plugin import Launch, Memory, Mend, Problem, Target, error, rule, warning
from vllm_preflight_checks.length import shorter
from vllm_preflight_checks.words import gib, plural

USUAL_UTILIZATION = 0.9
DOUBLINGS = (2, 4, 8, 16)
SHORTEST_USEFUL = 1024


def more_devices(launch: Launch, target: Target) -> list[Mend]:
    """Larger parallel sizes, fewest devices first. The other checks weed out those that fail."""
    tp, pp = launch.tensor_parallel, launch.pipeline_parallel
    spare = len(target.devices or ()) // launch.data_parallel
    mends = [
        Mend({"tensor_parallel_size": size}, plural((size - tp) * pp, "spare device"))
        for size in DOUBLINGS
        if tp < size <= spare // pp
    ]
    return mends + [
        Mend({"pipeline_parallel_size": size}, plural((size - pp) * tp, "spare device"))
        for size in sorted({*DOUBLINGS, spare // tp})
        if pp < size <= spare // tp
    ]


def more_room(memory: Memory, launch: Launch, target: Target) -> list[Mend]:
    share = Mend(
        {"gpu_memory_utilization": USUAL_UTILIZATION}, "the memory that was left for others"
    )
    return [
        *([share] if memory.utilization < USUAL_UTILIZATION else []),
        *more_devices(launch, target),
    ]


def loads(memory: Memory) -> bool:
    return memory.weights.low <= memory.total.high - memory.unavailable.low


@rule("memory.free", signatures=["Free memory on device .{0,80}is less than desired"])
def free(memory: Memory) -> Iterator[Problem]:
    """Less memory is free than the share that `--gpu-memory-utilization` asks for.

    The CUDA context takes some before vLLM looks, so 1.0 always fails. Memory that other processes
    hold is a warning: they may be gone by the launch. V0 and the extensible cache do not insist.

    Predicts: `Free memory on device (10.5/79.2 GiB) on startup is less than desired GPU memory
    utilization`

    Fix: lower the utilization, or stop what holds the memory.
    """
    total, context, held = memory.total.expected, memory.unavailable, memory.held_by_others
    wanted, left = total * memory.utilization, total - held - context.expected
    if not memory.checks_free or wanted <= left:
        return
    share = int((total - held - context.high) / total * 100) / 100
    message = (
        f"vLLM asks for {gib(wanted)} of each device, and about {gib(max(left, 0))} will be free"
    )
    message += (
        f", since other processes hold {gib(held)} now." if held else " once CUDA has started."
    )
    ways = [f"Use --gpu-memory-utilization {share}"] if share > 0 else []
    ways += ["stop those processes"] if held else []
    report = error if wanted > total - context.low else warning
    yield report(
        message,
        ", or ".join(ways).capitalize() + ".",
        predicts="Free memory on device on startup is less than desired GPU memory utilization",
        mends=[Mend({"gpu_memory_utilization": share})] if share > 0 else [],
    )


@rule(
    "memory.weights",
    signatures=[
        "(?:CUDA|HIP|NPU) out of memory.*:(?:create_weights|load_model|load_weights)",
        "Failed to load model - not enough GPU memory",
    ],
)
def weights(memory: Memory, launch: Launch, target: Target) -> Iterator[Problem]:
    """The weights do not fit a device, whatever the utilization.

    Predicts: `torch.OutOfMemoryError: CUDA out of memory`, while the model loads

    Fix: spread the model over more devices, or serve a quantized checkpoint.
    """
    message = (
        f"The weights take {gib(memory.weights.expected)} on each device, "
        f"which has {gib(memory.total.expected)}"
    )
    fix = "Spread them with a larger --tensor-parallel-size, or serve a quantized checkpoint."
    predicts, left = (
        "torch.OutOfMemoryError: CUDA out of memory",
        memory.total.high - memory.unavailable.low,
    )
    if not loads(memory):
        yield error(f"{message}.", fix, predicts=predicts, mends=more_devices(launch, target))
    elif memory.weights.expected > left - memory.held_by_others and not memory.checks_free:
        yield warning(
            f"{message}, and other processes hold {gib(memory.held_by_others)} now.",
            fix,
            predicts=predicts,
        )


@rule("memory.no-cache", signatures=["No available memory for the cache blocks"])
def no_cache(memory: Memory, launch: Launch, target: Target) -> Iterator[Problem]:
    """The weights and the overhead use up vLLM's share, and leave nothing for the KV cache.

    Predicts: `No available memory for the cache blocks.`

    Fix: raise `--gpu-memory-utilization`, or spread the model over more devices.
    """
    if (
        memory.room.expected > 0
        or not loads(memory)
        or not (memory.cache.per_token or memory.cache.state)
    ):
        return
    share = memory.total.expected * memory.utilization
    message = (
        f"Of vLLM's {gib(share)}, the weights take {gib(memory.weights.expected)} and the overhead "
        "the rest, leaving no KV cache."
    )
    fix = (
        "Raise --gpu-memory-utilization or --tensor-parallel-size, or serve a quantized checkpoint."
    )
    report = error if memory.room.high <= 0 and not memory.held_by_others else warning
    yield report(
        message,
        fix,
        predicts="No available memory for the cache blocks.",
        mends=more_room(memory, launch, target),
    )


@rule(
    "memory.length",
    signatures=[
        "To serve at least one request with the model",
        "larger than the maximum number of tokens that can be stored in KV cache",
    ],
)
def length(memory: Memory, launch: Launch, target: Target) -> Iterator[Problem]:
    """The KV cache cannot hold one request of the full length.

    Predicts: `To serve at least one request with the model's max seq len (131072), 16.00 GiB KV
    cache is needed`

    Fix: use the length that the finding gives, or make room with more devices or `--kv-cache-dtype
    fp8`.
    """
    room, cache, tokens = memory.room, memory.cache, memory.length
    if not tokens or not cache.per_token or room.expected <= 0 or not loads(memory):
        return
    needed = cache.likely(tokens, memory.batch_tokens)
    if needed <= room.low:
        return
    likely, safe = (
        cache.longest(size, memory.batch_tokens) // SHORTEST_USEFUL * SHORTEST_USEFUL
        for size in (room.expected, room.low)
    )
    message = (
        f"One request of {tokens:,} tokens needs {gib(needed)} of KV cache, "
        f"and there is room for {gib(room.expected)} ({gib(max(room.low, 0)).split()[0]} to "
        f"{gib(room.high).split()[0]})."
    )
    fix = "Raise --gpu-memory-utilization or --tensor-parallel-size, or use --kv-cache-dtype fp8."
    mends = more_room(memory, launch, target)
    if safe:
        about = f"; about {likely:,} may fit" if safe < likely < tokens else ""
        fix = f"Use --max-model-len {safe}{about}. For more, {fix[0].lower()}{fix[1:]}"
        mends.insert(0, shorter(safe))
    report = error if cache.least(tokens) > room.high and not memory.held_by_others else warning
    predicts = (
        f"To serve at least one request with the model's max seq len ({tokens}), "
        "more KV cache is needed than is available"
    )
    yield report(message, fix, predicts=predicts, mends=mends)
