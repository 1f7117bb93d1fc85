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
from vllm_preflight_checks.support.successors import SUCCESSORS, replacements
from vllm_preflight_checks.support.words import either, not_yet, removed, some, upgrade_to

# A flag, the flag that it needs or excludes, and the releases that insist.
Pairs = tuple[tuple[str, str, str, str | None], ...]
NEEDS: Pairs = (
    ("enable_auto_tool_choice", "tool_call_parser", "0.7.3", None),
    ("enable_reasoning", "reasoning_parser", "0.7.3", "0.9.0"),
    ("enable_eplb", "enable_expert_parallel", "0.10.0", None),
    ("enable_log_outputs", "enable_log_requests", "0.11.0", None),
)
CONFLICTS: Pairs = (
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
LONG_DASHES = ("\u2013", "\u2014", "\u2212", "\uff0d")


def why_unknown(name: str, flag: str, table: str, vllm: Release) -> tuple[str, str]:
    """The message and the fix for a flag or keyword, `name`, that stands for `flag`."""
    last, first = vllm.history(table, name)
    successor = SUCCESSORS.get(flag)
    if last:
        return removed(name, last), successor or "Leave it out."
    if first:
        return not_yet(name, first), upgrade_to(first, ", or leave it out")
    fix = successor or did_you_mean(name, vllm.names(table)) or "Leave it out."
    return f"vLLM has no {'flag' if table == 'flags' else 'argument'} {name}.", fix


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
        if refusal.kind == "unknown":
            flag, table = refusal.flag, "flags"
        elif refusal.kind == "keyword":
            flag, table = flag_for(refusal.flag), "keywords"
        else:
            continue
        yield error(
            *why_unknown(refusal.flag, flag, table, vllm),
            predicts=refusal.predicts,
            where=refusal.where,
            mends=replacements(flag, launch, vllm),
        )


def stray_word(word: str, predicts: str | None, where: str | None) -> Problem:
    fix = "Remove it, or quote the value that it is a part of."
    if word.lower() in ("true", "false"):
        fix = "A switch takes no value: write the flag alone, or its --no- form."
    elif word.startswith(LONG_DASHES):
        fix = "It starts with a long dash, as text from a web page may: type two hyphens."
    elif word.strip() in ("", "\\"):
        fix = "A backslash continues a line only as its last character: look for a space after one."
    mends = [Mend({word: None})] if word.lower() == "true" else []
    return error(f"{word!r} belongs to no flag.", fix, predicts=predicts, where=where, mends=mends)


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
    # The values of a flag with a long dash are stray too, and no fault of their own.
    misprinted = any(refusal.flag.startswith(LONG_DASHES) for refusal in launch.refusals)
    for refusal in launch.refusals:
        predicts, where = refusal.predicts, refusal.where
        if refusal.kind == "ambiguous":
            message = f"{refusal.flag} could mean {some(refusal.detail.split(', '), last='or')}."
            yield error(message, "Write the flag in full.", predicts=predicts, where=where)
        elif refusal.kind == "config":
            yield error(f"The --config file {refusal.detail}.", refusal.advice, where=where)
        elif refusal.kind == "stray" and refusal.flag.startswith(LONG_DASHES) == misprinted:
            yield stray_word(refusal.flag, predicts, where)


def bad_values(launch: Launch, kind: str) -> Iterator[Problem]:
    for refusal in launch.refusals:
        if refusal.kind == kind:
            yield error(
                f"{refusal.flag} {refusal.detail}.",
                refusal.advice or "Give it a valid value.",
                predicts=refusal.predicts,
                where=refusal.where,
                mends=[Mend(dict([refusal.meant]))] if refusal.meant else [],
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


def number(launch: Launch, keyword: str) -> float | None:
    """None also for a value that the parser refuses, which is another check's to report."""
    given = launch.get(keyword) if launch.usable(keyword) else None
    return given if isinstance(given, (int, float)) else None


def too_small(launch: Launch, vllm: Release) -> Iterator[Problem]:
    for keyword, least in LEAST.items():
        given = number(launch, keyword)
        if given is not None and given < least and (keyword, given) != ("max_model_len", -1):
            # Older releases let these two through, and cannot serve with them.
            unchecked = vllm < "0.13.0" and keyword in ("max_model_len", "max_num_seqs")
            report = warning if unchecked else error
            yield report(
                f"{flag_for(keyword)} is {given:g}, and must be at least {least}.",
                "Raise it, or leave it out.",
                mends=[Mend({keyword: None})],
            )


def no_fraction(share: float) -> Problem:
    message = f"--gpu-memory-utilization is {share:g}, and must be above 0 and at most 1."
    meant = f"{share / 100:g}" if 10 <= share <= 100 else "0.9"
    fix = f"It is a fraction: write {meant}."
    if share > 1:
        predicts = f"GPU memory utilization must be less than 1.0. Got {share}."
        mends = [Mend({"gpu_memory_utilization": meant})]
        return error(message, fix, predicts=predicts, mends=mends)
    return warning(message, fix)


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
    yield from too_small(launch, vllm)
    if number(launch, "max_model_len") == -1 and vllm < "0.14.0":
        yield warning(
            "--max-model-len -1 fits the length to memory only from vLLM 0.14.0.",
            "Give a length, or leave it out.",
        )
    share = number(launch, "gpu_memory_utilization")
    if share is not None and not 0 < share <= 1:
        yield no_fraction(share)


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


def in_force(pairs: Pairs, launch: Launch, vllm: Release) -> Iterator[tuple[str, str]]:
    """The pairs whose first flag is given, and that this release insists on."""
    for first, second, since, before in pairs:
        if launch.get(first) and vllm >= since and (not before or vllm < before):
            yield first, second


def needs_another(keyword: str, needed: str) -> Problem:
    one, other = flag_for(keyword), flag_for(needed)
    is_switch = needed.startswith("enable_")
    return error(
        f"{one} needs {other}.",
        f"Add {other}, or leave out {one}.",
        predicts=f"Error: {one} requires {other}",
        mends=[Mend({needed: True}) if is_switch else Mend({keyword: None}, f"what {one} does")],
    )


@rule(
    "flags.combination",
    signatures=[r"--[\w-]+ requires --[\w-]+", r"argument -\S+ not allowed with argument"],
)
def combination(launch: Launch, vllm: Release) -> Iterator[Problem]:
    """A flag that needs another, or two that exclude each other.

    Predicts: `Error: --enable-auto-tool-choice requires --tool-call-parser`

    Fix: add the missing flag, or drop one of the two.
    """
    for keyword, needed in in_force(NEEDS, launch, vllm):
        if not launch.get(needed):
            yield needs_another(keyword, needed)
    for keyword, excluded in in_force(CONFLICTS, launch, vllm):
        if launch.get(excluded):
            message = f"{flag_for(keyword)} cannot be used with {flag_for(excluded)}."
            yield error(message, "Leave one of them out.")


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
        yield error(
            "This `vllm serve` does not take --model.",
            "Put the model right after `serve`.",
            predicts="With `vllm serve`, you should provide the model as a positional argument",
        )


def respelled(keyword: str, name: str, known: list[str]) -> list[Mend]:
    """Only case and dashes are put right: a parser of a similar name is another model's."""
    same = [other for other in known if other.replace("-", "_") == name.lower().replace("-", "_")]
    return [Mend({keyword: other}) for other in same]


def why_unlisted(kind: str, name: str, table: str, vllm: Release) -> tuple[str, str]:
    """The message and the fix for a name that one of this vLLM's registries lacks."""
    last, first = vllm.history(table, name)
    subject, known = f"{kind} {name!r}", vllm.names(table)
    if first:
        return not_yet(f"The {subject}", first), upgrade_to(first)
    message = removed(f"The {subject}", last) if last else f"vLLM has no {subject}."
    return message, f"{did_you_mean(name, known)} This vLLM has {', '.join(known)}.".strip()


def unlisted_parser(
    keyword: str, plugin: str, table: str, launch: Launch, vllm: Release
) -> Iterator[Problem]:
    name, kind = launch.text(keyword), keyword.replace("_", " ")
    if name and not launch.get(plugin) and not vllm.has(table, name):
        yield error(
            *why_unlisted(kind, name, table, vllm),
            predicts=f"invalid {kind}: {name}",
            mends=respelled(keyword, name, vllm.names(table)),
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
    keyword, plugin = "tool_call_parser", "tool_parser_plugin"
    for problem in unlisted_parser(keyword, plugin, "tool_parsers", launch, vllm):
        looked_up = launch.get("enable_auto_tool_choice")
        yield problem if looked_up else problem._replace(severity="warning")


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
    keyword, plugin = "reasoning_parser", "reasoning_parser_plugin"
    yield from unlisted_parser(keyword, plugin, "reasoning_parsers", launch, vllm)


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
            *why_unlisted("load format", name, "load_formats", vllm),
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
    built_in = vllm >= "0.13.0" and path in vllm.lookup("facts", "chat templates")
    if not built_in:
        yield error(
            f"There is no chat template file {path}.",
            "Correct the path; a relative one starts at the folder that vLLM is run from.",
            predicts=f"The supplied chat template string ({path}) appears path-like, "
            "but doesn't exist!",
        )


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
