"""Ask an installed vLLM what it has. Run by that vLLM's interpreter: `python probe.py OUT.json`.

Only what needs the live code is here. `traits.py` reads the rest from source.
"""

import argparse
import ast
import contextlib
import dataclasses
import importlib.util
import inspect
import json
import sys
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

# A flag's kind is the set of these that its own converter takes.
SAMPLES = {
    "int": "8",
    "float": "0.5",
    "size": "8k",
    "auto": "auto",
    "none": "None",
    "object": "{}",
    "array": "[]",
    "pairs": "image=1",
    "text": "anything",
}


def find(*places: str) -> Any:
    """The first of these `module:name` places that this release has, or None."""
    for place in places:
        module, name = place.split(":")
        with contextlib.suppress(ImportError, AttributeError):
            return getattr(importlib.import_module(f"vllm.{module}"), name)
    return None


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception:
        return None


def accepts(convert: Any, text: str) -> bool:
    try:
        convert(text)
    except Exception:
        return False
    return True


def plain(value: Any) -> Any:
    return value if isinstance(value, (str, int, float)) else None


def serve_parser() -> Any:
    parser_class = find(
        "utils.argparse_utils:FlexibleArgumentParser", "utils:FlexibleArgumentParser"
    )
    command = find("entrypoints.cli.serve:ServeSubcommand")()
    return command.subparser_init(parser_class().add_subparsers(dest="subparser"))


def engine_fields() -> dict[str, Any]:
    return {
        field.name: field.type
        for field in dataclasses.fields(find("engine.arg_utils:AsyncEngineArgs"))
    }


def bounds() -> dict[str, dict[str, float]]:
    """Limits on the config fields that an engine argument is handed to unchanged."""
    module = importlib.import_module("vllm.engine.arg_utils")
    found = {}
    for call in ast.walk(ast.parse(inspect.getsource(module))):
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            continue
        fields = getattr(getattr(module, call.func.id, None), "__pydantic_fields__", {})
        for keyword in call.keywords:
            owner, _, name = ast.unparse(keyword.value).partition(".")
            if owner != "self" or not name.isidentifier() or keyword.arg not in fields:
                continue
            rules = fields[keyword.arg].metadata
            if not any(type(rule).__name__ == "SkipValidation" for rule in rules):
                found[name] = limits_of(rules)
    return found


def limits_of(rules: list[Any]) -> dict[str, float]:
    signs = ("ge", "gt", "le", "lt")
    return {sign: getattr(rule, sign) for rule in rules for sign in signs if hasattr(rule, sign)}


def json_keys(action: argparse.Action, annotation: Any) -> list[str] | None:
    """The keys of a JSON flag, where it refuses all others."""
    for option in (annotation, *typing.get_args(annotation)):
        fields = getattr(option, "__pydantic_fields__", None)
        if not fields or not callable(action.type):
            continue
        validators = option.__pydantic_decorators__.model_validators.values()
        rewrites = any(validator.info.mode != "after" for validator in validators)
        if not rewrites and accepts(action.type, "{}") and not accepts(action.type, '{"x": 1}'):
            return sorted({*fields, *(field.alias for field in fields.values() if field.alias)})
    return None


def flags() -> list[dict[str, Any]]:
    limits, annotations, parser = bounds(), engine_fields(), serve_parser()
    # Spellings kept for old scripts are known to the parser, and hidden from their action.
    spellings: dict[argparse.Action, list[str]] = {}
    for name, action in parser._option_string_actions.items():
        spellings.setdefault(action, []).append(name)
    return [
        {
            "names": names,
            "dest": action.dest,
            "action": [kind.__name__ for kind in type(action).__mro__[:-3]],
            "nargs": action.nargs,
            "const": plain(action.const),
            "default": plain(action.default),
            "choices": action.choices and [plain(choice) for choice in action.choices],
            "takes": [form for form, text in SAMPLES.items() if accepts(action.type or str, text)],
            "bounds": limits.get(action.dest),
            "keys": json_keys(action, annotations.get(action.dest)),
            "sets": switch_values(action, names),
        }
        for action, names in spellings.items()
    ]


def switch_values(action: argparse.Action, names: list[str]) -> dict[str, Any] | None:
    """What each spelling of a flag with no value stores."""
    if action.nargs != 0 or action.dest == "help":
        return None
    stored = {}
    for name in names:
        namespace = argparse.Namespace()
        attempt(action, argparse.ArgumentParser(), namespace, [], name)
        stored[name] = plain(getattr(namespace, action.dest, None))
    return stored


def keywords() -> list[str]:
    engine = find("engine.arg_utils:AsyncEngineArgs")
    made = attempt(lambda: vars(engine(model="model"))) or {}
    offline = inspect.signature(find("entrypoints.llm:LLM").__init__).parameters
    return sorted({*engine_fields(), *made, *offline} - {"self", "kwargs"})


def architecture(entry: Any) -> dict[str, Any]:
    facts: dict[str, Any] = {"module": entry.module_name, "class": entry.class_name}
    try:
        model = entry.load_model_cls()
        info = find("model_executor.models.registry:_ModelInfo").from_model_cls(model)
    except Exception as error:
        return {**facts, "error": repr(error)[:200]}
    mapper = getattr(model, "hf_to_vllm_mapper", None)
    return {
        **facts,
        "info": {
            field.name: plain(getattr(info, field.name)) for field in dataclasses.fields(info)
        },
        "lora": bool(getattr(model, "supports_lora", False)),
        "prefixes": dict(getattr(mapper, "orig_to_new_prefix", {})),
    }


def quantization(name: str) -> dict[str, Any]:
    method = attempt(find("model_executor.layers.quantization:get_quantization_config"), name)
    if method is None:
        return {}
    blank = attempt(object.__new__, method)
    dtypes = attempt(lambda: blank.get_supported_act_dtypes()) or []
    return {
        "class": method.__name__,
        "capability": attempt(lambda: blank.get_min_capability()),
        "dtypes": sorted(str(dtype).removeprefix("torch.") for dtype in dtypes),
        "files": attempt(lambda: blank.get_config_filenames()),
    }


def parser_names(kind: str, *places: str) -> list[str]:
    manager = find(*places)
    return sorted({*getattr(manager, kind), *getattr(manager, "lazy_parsers", ())})


def connectors() -> list[str]:
    return sorted(find("distributed.kv_transfer.kv_connector.factory:KVConnectorFactory")._registry)


def main() -> None:
    # The stand-in driver lists a GPU, and xformers would go on to use it at import.
    if importlib.util.find_spec("xformers"):
        vars(importlib.import_module("torch.cuda"))["is_available"] = lambda: False
    methods = list(find("model_executor.layers.quantization:QUANTIZATION_METHODS"))
    registry = find("model_executor.models.registry:ModelRegistry")
    answer = {
        "flags": flags(),
        "keywords": keywords(),
        "tool_parsers": parser_names(
            "tool_parsers",
            "tool_parsers:ToolParserManager",
            "entrypoints.openai.tool_parsers:ToolParserManager",
        ),
        "reasoning_parsers": parser_names(
            "reasoning_parsers",
            "reasoning:ReasoningParserManager",
            "entrypoints.openai.reasoning_parsers:ReasoningParserManager",
        ),
        "connectors": connectors(),
        "load_formats": sorted(
            find("model_executor.model_loader:_LOAD_FORMAT_TO_MODEL_LOADER") or ()
        ),
        "model_types": sorted(find("transformers_utils.config:_CONFIG_REGISTRY")),
        "quantization": {name: quantization(name) for name in methods},
        "architectures": {
            name: architecture(entry) for name, entry in list(registry.models.items())
        },
    }
    Path(sys.argv[1]).write_text(json.dumps(answer))


if __name__ == "__main__":
    main()
