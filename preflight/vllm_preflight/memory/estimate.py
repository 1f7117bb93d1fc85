"""The memory budget of the fullest device."""

from typing import NamedTuple

from vllm_preflight.catalog.release import Release
from vllm_preflight.errors import Unknown
from vllm_preflight.launch.launch import Launch
from vllm_preflight.memory import GIB, overhead
from vllm_preflight.memory import weights as sizes
from vllm_preflight.memory.cache import Cache, cache_of
from vllm_preflight.memory.overhead import Range
from vllm_preflight.model.config import Config
from vllm_preflight.model.length import Limit
from vllm_preflight.model.precision import Precision
from vllm_preflight.model.serving import Serving
from vllm_preflight.model.weights import Weights
from vllm_preflight.target.target import Device, Target

# The driver keeps some memory from CUDA: 0.3 to 0.9 GiB on the cards in the logs.
RESERVE, RESERVE_SHARE = Range(0.15, 0.39, 0.75).times(GIB), 0.001
WEIGHTS_DOUBT = Range(0.995, 1, 1.01)
REPACKED_DOUBT = Range(0.95, 1, 1.08)
LEAST_MARGIN_GIB = {"amd": 3}


class Memory(NamedTuple):
    """In bytes, on one device."""

    total: Range
    """What CUDA sees of the device."""
    held_by_others: float
    unavailable: Range
    utilization: float
    checks_free: bool
    """Whether vLLM insists that its whole share is free at the start."""
    weights: Range
    room: Range
    """For the KV cache."""
    cache: Cache
    length: int | None
    """The context that must fit, unless vLLM is left to fit it."""
    batch_tokens: int
    doubts: tuple[str, ...]
    """Parts of the launch that no start-up log supports, for which the range is widened."""


def fullest_device(launch: Launch, target: Target) -> Device:
    used = target.visible_devices()[
        : launch.tensor_parallel * launch.pipeline_parallel * launch.data_parallel
    ]
    if not used or not all(device.total_mib for device in used):
        raise Unknown("the size of the devices' memory is not known")
    return min(used, key=lambda device: (device.total_mib, device.free_mib or 0))


def is_extensible(launch: Launch, cache: Cache, device: Device, vllm: Release) -> bool:
    """From 0.34.0 the cache grows into what is left after warm-up, unless a flag rules it out."""
    if (
        vllm < "0.34.0"
        or device.vendor == "ascend"
        or launch.get("enable_extensible_kv_cache") is False
    ):
        return False
    fixed = ("kv_cache_memory_bytes", "num_gpu_blocks_override", "enable_elastic_ep")
    return bool(cache.per_token or cache.state) and not any(map(launch.get, fixed))


def weight_bytes(
    config: Config,
    weights: Weights,
    launch: Launch,
    serving: Serving,
    precision: Precision,
    vllm: Release,
) -> tuple[Range, float]:
    """All the weights, and the part of them that is in media towers."""
    total, layers, towers = sizes.footprint(
        weights, sizes.layout(config, launch, serving, precision, vllm)
    )
    total += (
        sizes.rope_table_bytes(config, precision.dtype_bytes)
        if serving.traits & {"rope", "backend"}
        else 0
    )
    offloaded = (
        layers
        if launch.get("offload_group_size")
        else min(launch.get("cpu_offload_gb", 0) * GIB, layers)
    )
    doubt = REPACKED_DOUBT if precision.method or towers else WEIGHTS_DOUBT
    found = doubt.times(total - offloaded)
    return found._replace(high=total) if launch.get("offload_group_size") else found, towers


def estimate(
    config: Config,
    weights: Weights,
    launch: Launch,
    serving: Serving,
    precision: Precision,
    limit: Limit | None,
    target: Target,
    vllm: Release,
) -> Memory:
    device = fullest_device(launch, target)
    if (
        precision.requested
        and not precision.stored
        and not any(name in precision.requested for name in sizes.ONLINE_BYTES)
    ):
        raise Unknown(f"the size of weights under {precision.requested} is not known")
    nominal = (device.total_mib or 0) * (1 << 20)
    total = RESERVE.times(-1).plus(Range(1, 1, 1).times(nominal * (1 - RESERVE_SHARE)))
    held = max(total.low - device.free_mib * (1 << 20), 0) if device.free_mib is not None else 0
    asked = launch.get("max_model_len", limit and limit.default)
    length = asked if isinstance(asked, int) and asked > 0 else None
    cache = cache_of(config, weights, launch, serving, precision, vllm)
    extensible = is_extensible(launch, cache, device, vllm)
    utilization = launch.get(
        "gpu_memory_utilization", 1.0 if extensible else 0.92 if vllm >= "0.20.0" else 0.9
    )
    if not 0 < utilization <= 1:
        raise Unknown("--gpu-memory-utilization has no usable value")
    held_weights, towers = weight_bytes(config, weights, launch, serving, precision, vllm)
    profile = overhead.batch(launch, length, device, target, vllm)
    peak = overhead.activations(config, launch, serving, profile, precision.dtype_bytes, vllm)
    unlogged = overhead.UNLOGGED_SHARE.times(nominal / GIB)
    doubts = {
        "media encoders": towers and overhead.MEDIA,
        "the extensible cache": extensible and unlogged,
        "this kind of device": device.vendor != "nvidia" and unlogged,
        "speculative decoding and LoRA": (
            launch.get("speculative_config") or launch.get("enable_lora")
        )
        and overhead.MEDIA._replace(expected=1.0),
    }
    widened = [extra.times(GIB) for extra in doubts.values() if extra]
    charged = held_weights.plus(peak, overhead.resident(launch, device, target, vllm), *widened)
    unavailable, budget = overhead.unavailable(launch, device), total.times(utilization)
    if extensible:
        margin = max(LEAST_MARGIN_GIB.get(device.vendor, 1) * GIB, 0.75 * peak.expected)
        free = total.plus(unavailable.times(-1), Range(1, 1, 1).times(-held - margin))
        budget = Range(*map(min, budget, free))
    room = budget.plus(charged.times(-1))
    if fixed := fixed_room(launch, cache):
        room = Range(fixed, fixed, fixed)
    checks_free = (
        vllm >= "0.9.1"
        and not extensible
        and not overhead.runs_v0(target, vllm)
        and device.vendor != "ascend"
    )
    named = tuple(doubt for doubt, extra in doubts.items() if extra and not fixed)
    return Memory(
        total,
        held,
        unavailable,
        utilization,
        checks_free,
        held_weights,
        room,
        cache,
        length,
        profile.tokens,
        named,
    )


def fixed_room(launch: Launch, cache: Cache) -> float:
    blocks = launch.get("num_gpu_blocks_override", 0)
    if blocks and (cache.state or cache.windowed):
        raise Unknown("the size of a cache block of this model is not known")
    return float(
        blocks * launch.count("block_size", 16) * cache.per_token
        or launch.get("kv_cache_memory_bytes", 0)
    )
