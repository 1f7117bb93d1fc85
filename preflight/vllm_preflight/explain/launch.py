"""The release and arguments that a log states, as a command for this tool."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

from vllm_preflight.catalog.release import Release, identify
from vllm_preflight.launch.keywords import PARSER_STATE
from vllm_preflight.launch.launch import flag_for
from vllm_preflight.launch.secrets import SECRET_NAME

VERSION = re.compile(
    r"(?:API server version:? |LLM engine \(v|vLLM server version |\u2588 +version )"
    r"(\d+\.\d+[\w.+]{0,60})"
)
ARGUMENTS = re.compile(r"non-default args: (\{.*\})|args: (Namespace\(.*\))")
ENGINE_KEYS = (
    "model", "trust_remote_code", "dtype", "max_seq_len", "tensor_parallel_size",
    "pipeline_parallel_size", "enforce_eager",
)  # fmt: skip
NOT_FLAGS = {"model", "config", *PARSER_STATE}
UNREADABLE = object()


class StatedLaunch:
    """Of several launches in one log, the last."""

    def __init__(self) -> None:
        self.version: str | None = None
        self._arguments = self._engine = ""

    def read(self, text: str) -> None:
        if version := VERSION.search(text):
            self.version = version[1]
        if "args: " in text and (stated := ARGUMENTS.search(text)):
            self._arguments = stated[1] or stated[2]
        if "LLM engine (v" in text:
            self._engine = text

    def keywords(self) -> dict[str, Any]:
        return printed_arguments(self._arguments) or engine_settings(self._engine)

    def command(self) -> tuple[list[str], list[str]] | None:
        """The words after the tool's name, and the keywords that could not be put among them."""
        keywords = self.keywords()
        model = keywords.get("model_tag") or keywords.get("model")
        if not (self.version and isinstance(model, str)) or model.startswith("-"):
            return None
        vllm = identify(self.version)
        words, left_out = [model], []
        for keyword, value in keywords.items():
            if keyword in NOT_FLAGS or re.search(SECRET_NAME + "$", keyword):
                continue
            if value is None or value == vllm.default(keyword):
                continue
            flag = spelled(keyword, value, vllm)
            words += flag or []
            left_out += [keyword] if flag is None else []
        return [*words, "--with", f"vllm=={self.version}"], left_out


def printed_arguments(text: str) -> dict[str, Any]:
    """The arguments in a printed dict or Namespace, which is parsed and never run."""
    text = re.sub(r"(?<=[ =\[])<[\w.]+[ :][^<>]*>", "_", text)
    # Other output may follow on the line, so try each place where the arguments could end.
    for end in [match.end() for match in re.finditer(r"[})](?![,)}\]])", text)][:20]:
        with (
            contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            node = ast.parse(text[:end], mode="eval").body
            if isinstance(node, ast.Call):
                return {str(k.arg): literal(k.value) for k in node.keywords}
            if isinstance(node, ast.Dict):
                pairs = zip(node.keys, node.values, strict=True)
                return {str(literal(key)): literal(value) for key, value in pairs if key}
    return {}


def literal(node: ast.expr) -> Any:
    try:
        value = ast.literal_eval(node)
        json.dumps(value)
    except (ValueError, TypeError):
        return UNREADABLE
    return value


def engine_settings(text: str) -> dict[str, Any]:
    """The main settings in the engine's banner, for a log that does not list its arguments."""
    found: dict[str, Any] = {}
    for key in ENGINE_KEYS:
        if match := re.search(rf" {key}=(?:'([^']*)'|(?:torch\.)?(\w{{1,12}})),", text):
            word = match[1] or match[2]
            value = int(word) if match[2] and word.isdecimal() else word
            keyword = key.replace("max_seq_len", "max_model_len")
            found[keyword] = {"True": True, "False": None}.get(word, value)
    return found


def spelled(keyword: str, value: Any, vllm: Release) -> list[str] | None:
    flag = flag_for(keyword)
    if value is UNREADABLE or not vllm.has("flags", flag):
        return None
    if value is False:
        opposites = ["--no-" + flag[2:], flag.replace("--enable-", "--disable-")]
        known = [name for name in opposites if name != flag and vllm.has("flags", name)]
        return known[:1] or None
    if value is True:
        return [flag]
    items = value if isinstance(value, list) else [value]
    words = [item if isinstance(item, str) else json.dumps(item) for item in items]
    if any(re.match(r"-\D", word) for word in words):
        return None
    return [flag, *words] if words else []
