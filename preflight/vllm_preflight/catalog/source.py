"""What can be learnt from a vLLM package's files without importing it."""

import ast
import glob
import os
import re
from typing import Any

NAMED_IN = {
    "tool_parsers": ("tool_parsers/__init__.py", "_TOOL_PARSERS_TO_REGISTER"),
    "reasoning_parsers": ("reasoning/__init__.py", "_REASONING_PARSERS_TO_REGISTER"),
    "load_formats": ("model_executor/model_loader/__init__.py", "_LOAD_FORMAT_TO_MODEL_LOADER"),
    "model_types": ("transformers_utils/config.py", "_CONFIG_REGISTRY"),
}


def read(package: str, name: str) -> str:
    try:
        with open(os.path.join(package, name), encoding="utf-8") as file:
            return file.read()
    except (OSError, ValueError):
        return ""


def constants(source: str) -> dict[str, ast.expr]:
    """What a module assigns at its top level."""
    try:
        body = ast.parse(source).body
    except (SyntaxError, ValueError):
        return {}
    found = {}
    for node in body:
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            found[ast.unparse(target)] = node.value
    return found


def entries(module: dict[str, ast.expr], name: str) -> dict[str, Any]:
    """A dictionary's keys, with the values that are plain. Empty if any key is computed."""
    node = module.get(name)
    if isinstance(node, ast.Call):
        spread = [
            entries({"": k.value}, "") if k.arg is None else {k.arg: None} for k in node.keywords
        ]
        return {key: None for part in spread for key in part}
    found: dict[str, Any] = {}
    for key, value in (
        zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
    ):
        if isinstance(key, ast.Constant):
            found[str(key.value)] = value.value if isinstance(value, ast.Constant) else None
        elif key is None and isinstance(module.get(ast.unparse(value)), ast.Dict):
            found.update(entries(module, ast.unparse(value)))
        else:
            return {}
    return found


def literals(module: dict[str, ast.expr], name: str) -> list[str]:
    """The strings of a `Literal[...]` or a list, with those of the constants that it names."""
    found = []
    for node in ast.walk(module[name]) if name in module else ():
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.append(node.value)
        elif isinstance(node, ast.Name):
            found += literals({key: value for key, value in module.items() if key != name}, node.id)
    return sorted(set(found))


def flag_names(package: str) -> list[str]:
    """The flags that are written out. A release derives others, so this list proves no absence."""
    paths = ["engine/arg_utils.py", *glob.glob("entrypoints/*/cli_args.py", root_dir=package)]
    names = set()
    for source in (read(package, path) for path in paths):
        names.update(re.findall(r"""["'](--[a-z][a-z0-9-]+)["']""", source))
        fields = re.findall(r"^    ([a-z]\w+): ", source, re.MULTILINE)
        names.update("--" + field.replace("_", "-") for field in fields)
    return sorted(names)


def lists(package: str) -> dict[str, list[str]]:
    """The names that the package registers, for each catalog table that its files reveal."""
    registry = constants(read(package, "model_executor/models/registry.py"))
    methods = constants(read(package, "model_executor/layers/quantization/__init__.py"))
    factory = read(package, "distributed/kv_transfer/kv_connector/factory.py")
    found = {
        "architectures": list(entries(registry, "_VLLM_MODELS")),
        "quantization": literals(methods, "QUANTIZATION_METHODS"),
        "connectors": re.findall(r'register_connector\(\s*"(\w+)"', factory),
        "flags": flag_names(package),
        **{
            table: list(entries(constants(read(package, path)), name))
            for table, (path, name) in NAMED_IN.items()
        },
    }
    return {table: sorted(names) for table, names in found.items() if names}
