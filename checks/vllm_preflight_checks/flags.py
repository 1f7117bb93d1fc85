"""Flags that vLLM's parser, or its first look at their values, refuses."""

from collections.abc import Iterator

from vllm_preflight.plugin import (
    Launch,
    Mend,
    Problem,
    Release,
    Target,
    did_you_mean,
    error,
    flag_for,
    rule,
    warning,
)
from vllm_preflight_checks.successors import SUCCESSORS, replacements
from vllm_preflight_checks.words import either, some

# The flag, the flag that it needs, and the releases that insist.
NEEDS = (
    ("enable_auto_tool_choice", "tool_call_parser", "0.7.3", None),
    ("enable_reasoning", "reasoning_parser", "0.7.3", "0.9.0"),
    ("enable_eplb", "enable_expert_parallel", "0.10.0", None),
    ("enable_log_outputs", "enable_log_requests", "0.11.0", None),
)
CONFLICTS = (
    ("enable_auto_tool_choice", "enable_reasoning", "0.7.3", "0.8.2"),
    ("enable_prompt_embeds", "enable_prompt_adapter", "0.9.0", "0.10.0"),
    ("enable_per_request_metrics", "disable_log_stats", "0.25.0", None),
)
CHOICES = {
    "--distributed-executor-backend": ("mp", "ray", "uni", "external_launcher"),
    "--optimization-level": ("0", "1", "2", "3"),
    "cudagraph_mode": ("NONE", "PIECEWISE", "FULL", "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE"),
}
LEAST = {
    "tensor_parallel_size": 1,
    "pipeline_parallel_size": 1,
    "data_parallel_size": 1,
    "max_model_len": 1,
    "max_num_seqs": 1,
    "max_num_batched_tokens": 1,
    "cpu_offload_gb": 0,
}


@rule(
    "flags.unknown",
    lists="flags",
    signatures=[
        "unrecognized arguments: -",
        r"(?:EngineArgs|LLM)\.__init__\(\) got an unexpected keyword",
    ],
)
def unknown(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """A flag or keyword that this vLLM does not have: mistyped, removed, or not there yet.

    Predicts: `unrecognized arguments: --max-model-length`

    Fix: take the spelling or the successor that the finding offers, or change the release.
    """
    for refusal in launch.refusals:
        name, table = refusal.flag, "keywords" if refusal.kind == "keyword" else "flags"
        if refusal.kind not in ("unknown", "keyword"):
            continue
        last, first = vllm.history(table, name)
        flag = flag_for(name) if table == "keywords" else name
        successor = SUCCESSORS.get(flag)
        if last:
            message, fix = f"{name} was removed after vLLM {last}.", successor or "Leave it out."
        elif first:
            message, fix = (
                f"{name} does not exist before vLLM {first}.",
                f"Upgrade to vLLM {first} or later, or leave it out.",
            )
        else:
            message = f"vLLM has no {'flag' if table == 'flags' else 'argument'} {name}."
            fix = successor or did_you_mean(name, vllm.names(table)) or "Leave it out."
        mends = replacements(flag, launch, vllm)
        yield error(message, fix, predicts=refusal.predicts, where=refusal.where, mends=mends)


@rule(
    "flags.syntax",
    signatures=[
        "unrecognized arguments: [^-]",
        "ambiguous option:",
        "ignored explicit argument",
        "the following arguments are required",
        r"argument -\S+ expected (?:at least )?one argument",
        "Config file must be of a yaml",
    ],
)
def syntax(launch: Launch) -> Iterator[Problem]:
    """A stray word, a prefix of several flags, or a `--config` file that cannot be read.

    Predicts: `unrecognized arguments: False`, `ambiguous option: --max could match ...`

    Fix: write flags in full, give switches no value, and quote JSON for the shell.
    """
    for kind, name, detail, advice, predicts, where, _ in launch.refusals:
        if kind == "ambiguous":
            message = f"{name} could mean {some(detail.split(', '), last='or')}."
            yield error(message, "Write the flag in full.", predicts=predicts, where=where)
        elif kind == "config":
            yield error(f"The --config file {detail}.", advice, where=where)
        elif kind == "stray":
            fix = "Remove it, or quote the value that it is a part of."
            if name.lower() in ("true", "false"):
                fix = "A switch takes no value: write the flag alone, or its --no- form."
            mends = [Mend({name: None})] if name.lower() == "true" else []
            yield error(
                f"{name!r} belongs to no flag.", fix, predicts=predicts, where=where, mends=mends
            )


def bad_values(launch: Launch, wanted: str) -> Iterator[Problem]:
    for kind, name, detail, advice, predicts, where, meant in launch.refusals:
        if kind == wanted:
            yield error(
                f"{name} {detail}.",
                advice or "Give it a valid value.",
                predicts=predicts,
                where=where,
                mends=[Mend(dict([meant]))] if meant else [],
            )


@rule("flags.value", signatures=[r"argument -\S+:"])
def value(launch: Launch) -> Iterator[Problem]:
    """A value of a form that its flag does not take: not a number, out of range, or not JSON.

    Predicts: `argument --max-model-len: invalid human_readable_int value: '8kb'`

    Fix: give a value of the form that the finding names.
    """
    yield from bad_values(launch, "value")


@rule(
    "flags.choice",
    lists="flags",
    signatures=[
        r"argument -\S+ invalid choice",
        "Invalid kv_cache_dtype",
        "Unknown dtype",
        "Unknown attention backend",
        "Unknown tokenizer mode|No tokenizer registered for",
    ],
)
def choice(launch: Launch) -> Iterator[Problem]:
    """A value that is not among its flag's choices, or a JSON key that the flag does not have.

    Predicts: `argument --dtype: invalid choice: 'bf16'`

    Fix: choose one that the finding lists.
    """
    yield from bad_values(launch, "choice")


@rule(
    "flags.range",
    signatures=[
        "GPU memory utilization must be",
        "Input should be (?:greater|less) than",
        "ZeroDivisionError.*:verify_with_parallel_config",
    ],
)
def out_of_range(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """A number that the parser lets through and the engine then refuses.

    Predicts: `GPU memory utilization must be less than 1.0. Got 90.0.`

    Fix: sizes and counts start at 1, and the memory utilization is a fraction.
    """

    def number(keyword: str) -> float | None:
        value = launch.get(keyword) if launch.usable(keyword) else None
        return value if isinstance(value, (int, float)) else None

    for keyword, least in LEAST.items():
        if (
            (value := number(keyword)) is not None
            and value < least
            and (keyword, value) != ("max_model_len", -1)
        ):
            # Older releases let these two through, and cannot serve with them.
            unchecked = vllm < "0.13.0" and keyword in ("max_model_len", "max_num_seqs")
            yield (warning if unchecked else error)(
                f"{flag_for(keyword)} is {value:g}, and must be at least {least}.",
                "Raise it, or leave it out.",
                mends=[Mend({keyword: None})],
            )
    if number("max_model_len") == -1 and vllm < "0.14.0":
        yield warning(
            "--max-model-len -1 fits the length to memory only from vLLM 0.14.0.",
            "Give a length, or leave it out.",
        )
    if (share := number("gpu_memory_utilization")) is not None and not 0 < share <= 1:
        message = f"--gpu-memory-utilization is {share:g}, and must be above 0 and at most 1."
        meant = f"{share / 100 if 10 <= share <= 100 else 0.9:g}"
        fix, mends = f"It is a fraction: write {meant}.", [Mend({"gpu_memory_utilization": meant})]
        predicts = f"GPU memory utilization must be less than 1.0. Got {share}."
        yield (
            error(message, fix, predicts=predicts, mends=mends)
            if share > 1
            else warning(message, fix)
        )


@rule(
    "flags.setting",
    since="0.10.1",
    signatures=[
        "Unrecognized distributed executor backend",
        "Invalid (?:compilation|optimization) (?:level|mode)",
    ],
)
def setting(launch: Launch) -> Iterator[Problem]:
    """An executor, optimization level or CUDA graph mode that does not exist.

    Predicts: `Unrecognized distributed executor backend`, `KeyError: 'NOPE'`

    Fix: choose one that the finding lists.
    """
    executor = launch.text("distributed_executor_backend")
    mode = launch.mapping("compilation_config").get("cudagraph_mode")
    given = {
        "--distributed-executor-backend": None if "." in executor else executor,  # or a class
        "--optimization-level": launch.get("optimization_level"),
        "cudagraph_mode": mode.upper() if isinstance(mode, str) else None,
    }
    for name, value in given.items():
        if value and str(value).removeprefix("O") not in CHOICES[name]:
            yield error(f"{name} cannot be {value!r}.", f"Use {either(CHOICES[name])}.")


@rule(
    "flags.combination",
    signatures=[r"--[\w-]+ requires --[\w-]+", r"argument -\S+ not allowed with argument"],
)
def combination(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """A flag that needs another, or two that exclude each other.

    Predicts: `Error: --enable-auto-tool-choice requires --tool-call-parser`

    Fix: add the missing flag, or drop one of the two.
    """
    for pairs, needed in ((NEEDS, True), (CONFLICTS, False)):
        for first, second, since, before in pairs:
            if not launch.get(first) or vllm < since or (before and vllm >= before):
                continue
            one, other = flag_for(first), flag_for(second)
            if needed and not launch.get(second):
                yield error(
                    f"{one} needs {other}.",
                    f"Add {other}, or leave out {one}.",
                    predicts=f"Error: {one} requires {other}",
                    mends=[Mend({second: True})]
                    if second.startswith("enable_")
                    else [Mend({first: None}, f"what {one} does")],
                )
            elif not needed and launch.get(second):
                yield error(f"{one} cannot be used with {other}.", "Leave one of them out.")


@rule(
    "flags.model-option",
    before="0.11.1",
    signatures=[
        "provide the model as a positional argument",
        "arguments are required: model_tag|the following arguments are required: model",
    ],
)
def model_option(launch: Launch) -> Iterator[Problem]:
    """`vllm serve --model NAME`, on releases that want the model as the first argument.

    Predicts: `With vllm serve, you should provide the model as a positional argument`

    Fix: write `vllm serve NAME`.
    """
    if launch.interface == "serve" and launch.given("model_by_flag"):
        predicts = "With `vllm serve`, you should provide the model as a positional argument"
        yield error(
            "This `vllm serve` does not take --model.",
            "Put the model right after `serve`.",
            predicts=predicts,
        )


def respelled(keyword: str, name: str, known: list[str]) -> list[Mend]:
    """Only case and dashes are put right: a parser of a similar name is another model's."""
    same = [other for other in known if other.replace("-", "_") == name.lower().replace("-", "_")]
    return [Mend({keyword: other}) for other in same]


def unlisted(kind: str, name: str, table: str, vllm: Release) -> tuple[str, str]:
    last, first = vllm.history(table, name)
    if first:
        return (
            f"The {kind} {name!r} does not exist before vLLM {first}.",
            f"Upgrade to vLLM {first} or later.",
        )
    known = vllm.names(table)
    fix = f"{did_you_mean(name, known)} This vLLM has {', '.join(known)}.".strip()
    return (
        f"The {kind} {name!r} was removed after vLLM {last}."
        if last
        else f"vLLM has no {kind} {name!r}.",
        fix,
    )


@rule(
    "flags.tool-parser",
    lists="tool_parsers",
    signatures=[
        "invalid tool call parser",
        "Tool parser '[^']*' not found",
        "argument --tool-call-parser: invalid choice: ",
    ],
)
def tool_parser(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """A `--tool-call-parser` that this vLLM does not have.

    Without `--enable-auto-tool-choice` it is not looked up, so that is a warning.

    Predicts: `KeyError: 'invalid tool call parser: qwen25'`

    Fix: choose a listed parser, or load your own with `--tool-parser-plugin`.
    """
    name = launch.text("tool_call_parser")
    if name and not launch.get("tool_parser_plugin") and not vllm.has("tool_parsers", name):
        report = error if launch.get("enable_auto_tool_choice") else warning
        yield report(
            *unlisted("tool call parser", name, "tool_parsers", vllm),
            predicts=f"invalid tool call parser: {name}",
            mends=respelled("tool_call_parser", name, vllm.names("tool_parsers")),
        )


@rule(
    "flags.reasoning-parser",
    lists="reasoning_parsers",
    since="0.9.0",
    signatures=[
        "invalid reasoning parser",
        "Reasoning parser '[^']*' not found",
        "argument --reasoning-parser: invalid choice: ",
    ],
)
def reasoning_parser(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """A `--reasoning-parser` that this vLLM does not have.

    Predicts: `KeyError: 'invalid reasoning parser: qwen'`

    Fix: choose a listed parser, or load your own with `--reasoning-parser-plugin`.
    """
    name = launch.text("reasoning_parser")
    if (
        name
        and not launch.get("reasoning_parser_plugin")
        and not vllm.has("reasoning_parsers", name)
    ):
        yield error(
            *unlisted("reasoning parser", name, "reasoning_parsers", vllm),
            predicts=f"invalid reasoning parser: {name}",
            mends=respelled("reasoning_parser", name, vllm.names("reasoning_parsers")),
        )


@rule(
    "flags.load-format",
    lists="load_formats",
    since="0.10.1",
    signatures=[r"Load format \S+ is not supported", "argument --load-format: invalid choice: "],
)
def load_format(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """A `--load-format` that this vLLM has no loader for.

    Predicts: `Load format nosuch is not supported`

    Fix: choose a listed format, or install the plugin that provides it.
    """
    name = launch.text("load_format", "auto").lower()
    if not vllm.has("load_formats", name):
        yield error(
            *unlisted("load format", name, "load_formats", vllm),
            predicts=f"Load format `{name}` is not supported",
            mends=[Mend({"load_format": None}, f"the {name} loader")],
        )


@rule(
    "flags.chat-template",
    signatures=[
        "appears path-like, but doesn't exist",
        r"chat template \S+ looks like a file path",
    ],
)
def chat_template(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """A `--chat-template` that looks like a path, where there is no such file.

    Predicts: `The supplied chat template string (x.jinja) appears path-like, but doesn't exist!`

    Fix: correct the path. The templates under `examples/` are in vLLM's repo and image, not its
    wheel.
    """
    path = launch.text("chat_template")
    if not path or any(character in path for character in "{}\n") or launch.finds_file(path):
        return
    if vllm < "0.13.0" or path not in vllm.lookup("facts", "chat templates"):
        predicts = (
            f"The supplied chat template string ({path}) appears path-like, but doesn't exist!"
        )
        fix = "Correct the path; a relative one starts at the folder that vLLM is run from."
        yield error(f"There is no chat template file {path}.", fix, predicts=predicts)


@rule(
    "flags.removed-variable",
    since="0.11.0",
    signatures=[
        r"VLLM_\w+=\S+ is no longer supported",
        "V0 (?:engine )?(?:has been|is) (?:removed|deprecated)",
    ],
)
def removed_variable(target: Target, vllm: Release) -> Iterator[Problem]:
    """An environment variable that selects something this vLLM no longer has.

    Predicts: `VLLM_USE_V2_MODEL_RUNNER=0 is no longer supported`

    Fix: unset the variable.
    """
    refused = [name for name in vllm.lookup("facts", "removed variables") if name in target.env]
    if vllm < "0.11.1" and target.env.get("VLLM_USE_V1") == "0":
        refused.append("VLLM_USE_V1")
    if vllm >= "0.34.0" and target.env.get("VLLM_USE_V2_MODEL_RUNNER", "1") != "1":
        refused.append("VLLM_USE_V2_MODEL_RUNNER")
    for name in refused:
        yield error(f"{name} asks for something that this vLLM no longer has.", f"Unset {name}.")
