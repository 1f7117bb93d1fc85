"""vLLM's start-up, stage by stage, for one launch. Each rank reports how far it came."""

import json
import os
import signal
import sys
from typing import Any, NoReturn

from . import blame, places
from .places import vllm

MOST_NAMED = 50


class Rank:
    def __init__(self, events: int, model: str) -> None:
        self.events = events
        self.model = model
        self.number = 0
        self.stage = "import"
        self.findings: dict[str, Any] = {}

    def tell(self, **event: Any) -> None:
        os.write(self.events, json.dumps(event).encode() + b"\n")

    def enter(self, stage: str) -> None:
        self.stage = stage
        self.tell(stage=stage, rank=self.number)

    def end(self, error: BaseException | None = None) -> None:
        stopped = blame.describe(error, self.stage, self.model) if error else {}
        self.tell(result={"stage": self.stage if error else "done", **self.findings, **stopped})


def server_parser() -> Any:
    def refuse(message: str) -> NoReturn:
        sys.exit(message)

    places.inspect_models_in_this_process()
    parser = vllm("make_arg_parser")(vllm("FlexibleArgumentParser")())
    parser.error = refuse
    return parser


def configure(rank: Rank, parser: Any, flags: list[str]) -> Any:
    rank.enter("arguments")
    arguments = parser.parse_args(["--model", rank.model, *flags])
    vllm("validate_parsed_serve_args")(arguments)
    rank.enter("config")
    engine = vllm("AsyncEngineArgs").from_cli_args(arguments)
    config = engine.create_engine_config(vllm("UsageContext").OPENAI_API_SERVER)
    places.check_dtype(config)
    rank.enter("tokenizer")
    if not config.model_config.skip_tokenizer_init:
        vllm("cached_tokenizer_from_config")(config.model_config)
    return config


def work(rank: Rank, config: Any) -> None:
    import torch

    from . import tensors

    rank.enter("groups")
    places.join_groups(config, rank.number)
    if rank.number == 0:
        rank.enter("multimodal")
        places.size_media_budget(config)
    rank.enter("build")
    torch.set_default_dtype(config.model_config.dtype)
    with tensors.NoData() as mode:
        with torch.device("meta"):
            model = vllm("initialize_model")(vllm_config=config)
        rank.findings["weight_bytes"] = sum(tensor.nbytes for tensor in model.parameters())
        rank.findings["quantized"] = bool(config.model_config.quantization)
        rank.enter("weights")
        loader = places.loader_reading(config, tensors.from_headers)
        unfilled = tensors.load(model, loader, config.model_config, mode)
        rank.findings["unfilled"] = unfilled[:MOST_NAMED]


def rehearse(rank: Rank, parser: Any, flags: list[str], seconds: int) -> None:
    """The last rank is a fork of the first, made where vLLM would start its workers."""
    signal.alarm(seconds)
    child = None
    try:
        config = configure(rank, parser, flags)
        last = config.parallel_config.world_size - 1
        rank.tell(ranks=2 if last else 1)
        if last and (child := os.fork()) == 0:
            rank.number = last
        signal.alarm(seconds)  # a fork does not inherit it
        with vllm("set_current_vllm_config")(config):
            work(rank, config)
    except BaseException as error:
        rank.end(error)
    else:
        rank.end()
    if rank.number:
        os._exit(0)
    if child:
        os.waitpid(child, 0)
