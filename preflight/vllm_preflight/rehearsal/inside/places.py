"""Everything that differs between vLLM releases. A new release is taken in here."""

import importlib
import inspect
from typing import Any

from .blame import OutOfReach

SERVER_FLAGS = (
    "vllm.entrypoints.launchers.cli_args",
    "vllm.entrypoints.common.cli_args",
    "vllm.entrypoints.openai.cli_args",
)
HOMES = {
    "FlexibleArgumentParser": ("vllm.utils.argparse_utils", "vllm.utils"),
    "make_arg_parser": SERVER_FLAGS,
    "validate_parsed_serve_args": SERVER_FLAGS,
    "AsyncEngineArgs": ("vllm.engine.arg_utils",),
    "UsageContext": ("vllm.usage.usage_lib",),
    "cached_tokenizer_from_config": ("vllm.tokenizers", "vllm.transformers_utils.tokenizer"),
    "set_current_vllm_config": ("vllm.config",),
    "current_platform": ("vllm.platforms",),
    "parallel_state": ("vllm.distributed",),
    "registry": ("vllm.model_executor.models",),
    "MULTIMODAL_REGISTRY": ("vllm.multimodal",),
    "MultiModalBudget": (
        "vllm.multimodal.encoder_budget",
        "vllm.multimodal.budget",
        "vllm.v1.worker.utils",
    ),
    "initialize_model": ("vllm.model_executor.model_loader.utils",),
    "get_model_loader": ("vllm.model_executor.model_loader",),
    "default_loader": ("vllm.model_executor.model_loader",),
    "FakeStore": ("torch.testing._internal.distributed.fake_pg",),
}


def vllm(name: str) -> Any:
    for home in HOMES[name]:
        try:
            return getattr(importlib.import_module(home), name)
        except (ImportError, AttributeError):
            continue
    raise OutOfReach(f"{name} cannot be imported from where earlier releases kept it")


def inspect_models_in_this_process() -> None:
    """A new process would not have the simulated GPUs, and would import vLLM again."""
    vllm("registry")._run_in_subprocess = lambda function: function()


def check_dtype(config: Any) -> None:
    if check := getattr(vllm("current_platform"), "check_if_supports_dtype", None):
        check(config.model_config.dtype)


def size_media_budget(config: Any) -> None:
    registry, model = vllm("MULTIMODAL_REGISTRY"), config.model_config
    if hasattr(registry, "supports_multimodal_inputs"):
        takes_media = registry.supports_multimodal_inputs(model)
    else:
        takes_media = model.supports_multimodal_inputs
    if not takes_media:
        return
    budget = vllm("MultiModalBudget")
    offered = {
        "vllm_config": config,
        "model_config": model,
        "scheduler_config": config.scheduler_config,
        "mm_registry": registry,
    }
    wanted = inspect.signature(budget).parameters
    budget(**{name: value for name, value in offered.items() if name in wanted})


def join_groups(config: Any, rank: int) -> None:
    """Process groups of the right sizes, with no peer and no communicator behind them."""
    from torch import distributed

    state, parallel = vllm("parallel_state"), config.parallel_config
    everyone = parallel.world_size * parallel.data_parallel_size
    distributed.init_process_group(
        "fake", store=vllm("FakeStore")(), rank=rank, world_size=everyone
    )
    new_group, coordinate = distributed.new_group, state.GroupCoordinator.__init__

    def coordinate_alone(*positional: Any, **named: Any) -> None:
        named.update(use_device_communicator=False, use_message_queue_broadcaster=False)
        coordinate(*positional, **named)

    distributed.new_group = lambda ranks=None, *_, **__: new_group(ranks, backend="fake")
    state.GroupCoordinator.__init__ = coordinate_alone
    state._node_count = lambda _: 1
    state.init_distributed_environment(
        world_size=parallel.world_size, rank=rank, local_rank=rank, backend="fake"
    )
    sizes = {
        "tensor_model_parallel_size": parallel.tensor_parallel_size,
        "pipeline_model_parallel_size": parallel.pipeline_parallel_size,
        "decode_context_model_parallel_size": getattr(parallel, "decode_context_parallel_size", 1),
        "prefill_context_model_parallel_size": getattr(
            parallel, "prefill_context_parallel_size", 1
        ),
    }
    wanted = inspect.signature(state.initialize_model_parallel).parameters
    state.initialize_model_parallel(**{name: n for name, n in sizes.items() if name in wanted})


def loader_reading(config: Any, read: Any) -> Any:
    """vLLM's own loader, which picks the files. Every way it has of reading them is replaced."""
    module, loader = vllm("default_loader"), vllm("get_model_loader")(config.load_config)
    if type(loader) is not module.DefaultModelLoader:
        raise OutOfReach(f"the {config.load_config.load_format} loader is not rehearsed")

    def refuse(*_: Any, **__: Any) -> None:
        raise OutOfReach("the weights are pickled, and pickles are never opened")

    for name in [name for name in vars(module) if name.endswith("weights_iterator")]:
        setattr(module, name, read if "safetensors" in name or "instanttensor" in name else refuse)
    return loader
