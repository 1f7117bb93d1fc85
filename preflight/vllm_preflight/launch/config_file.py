"""Turn a `--config` YAML file into flags, as a vLLM release does."""

import json
from typing import Any

from vllm_preflight.catalog.release import Release
from vllm_preflight.errors import InputError
from vllm_preflight.launch.values import BadValue
from vllm_preflight.textfile import read_text


def load(path: str) -> dict[Any, Any]:
    import yaml

    try:
        text = read_text(path, "file")
        settings = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except InputError as error:
        raise BadValue(f"is not readable: {error}", "Check the path.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        place = f" on line {mark.line + 1}" if mark else ""
        raise BadValue(
            f"is not YAML: {getattr(error, 'problem', 'bad value')}{place}", "Mend the file."
        ) from None
    if not isinstance(settings, dict):
        raise BadValue(
            "holds no `flag: value` lines", "Write one flag a line, such as `port: 8000`."
        )
    return settings


def arguments(path: str, vllm: Release) -> list[str]:
    if not path.endswith((".yaml", ".yml")):
        raise BadValue("must end in .yaml or .yml", "Rename the file.")
    words = []
    for key, value in load(path).items():
        name = f"--{key}"
        worded = (vllm.lookup("flags", name.replace("_", "-")) or {}).get("takes") == "boolean"
        if isinstance(value, bool) and not worded:
            negated = vllm >= "0.28.0" and vllm.has("flags", f"--no-{key}")
            words += [name] if value else [f"--no-{key}"] if negated else []
        elif isinstance(value, list) and vllm >= "0.10.2":
            words += [name, *map(str, value)] if value else []
        elif isinstance(value, dict) and vllm >= "0.16.0":
            words += [name, json.dumps(value, default=str)]
        else:
            words += [name, str(value)]
    return words
