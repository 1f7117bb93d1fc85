"""Match a failure against the checks' signatures, or failing that tell its area."""

import re
from collections.abc import Sequence

from vllm_preflight.explain.failures import Failure
from vllm_preflight.rules import Rule

# The first that matches names the area, so narrow subjects come before broad ones.
AREA_WORDS = (
    ("lora", r"(?<![a-z])lora|max_loras|\bpeft|punica"),
    ("speculative", r"speculat|spec_decode|\bdraft|eagle|medusa|\bmtp\b|ngram"),
    ("connector", r"connector|kv_?transfer|kv_role|lmcache|nixl|mooncake|\bucm\b"),
    ("flags", r"(?:reasoning|tool|call).?parser"),
    ("memory", r"out of memory|OutOfMemory|\boom|kv[ _]cache (?:mem|is|size)|cache blocks|memory"),
    ("packages", r"ImportError|ModuleNotFound|undefined symbol|shared object|cannot import"
                 r"|No module named"
                 r"|pip install|module '[\w.]+' has no attribute|_OpNamespace|PackageNotFound"),
    ("device", r"capability|\bsm_?\d\d|driver|kernel image|no (?:cuda|hip) gpus|nvml"),
    ("quantization", r"quant|awq|gptq|marlin|fp8|fp4|bitsandbytes|\bbnb|compressed.?tensors"),
    ("parallel", r"parallel(?!_?(?:linear|embedding|lmhead))|divisible|world.size|\btp_size|nnodes"
                 r"|placement group|/distributed/"),
    ("multimodal", r"multi.?modal|image|video|audio|vision|(?<![a-z_])mm_|processor|/processing_"),
    ("pooling", r"pool(?:ing|er)|classif|rerank|embedding.? (?:task|model)|--runner|--convert"),
    ("length", r"max.model.len|max.num.batched|max.seq.len|context length|max_position"),
    ("architecture", r"architecture|model.type|rope|rotary|remote.code|auto_map"),
    ("files", r"tokeniz|safetensor|gguf|\.json|JSONDecode|FileNotFound|no such file|\brepo\b"
              r"|repository|huggingface|unpickl|config file|configuration_\w+\.py"),
    ("weights", r"weight|checkpoint|state.dict|size mismatch|shape|size of tensor|model_loader"),
    ("host", r"Errno|permission|/dev/shm|\bport\b|socket|address|compiler|\bgcc|nvcc|ninja|ulimit"
             r"|no space|timed out"),
    ("device", r"\bcuda|\bhip\b|rocm|\bnpu|\bgpu|nccl|hccl|cublas|\bacl|device|/platforms/"),
    ("flags", r"argument|(?<!\S)--[a-z]|validation errors? for|arg_utils|cli_args|vllm/config"),
    ("packages", r"\bversion\b|has no attribute"),
    ("architecture", r"model_executor/|expert|attention|only supports"),
)  # fmt: skip
# pydantic appends the whole input, whose words say nothing of the error.
ECHOED_INPUT = re.compile(r"\[type=\w+, input_value=.*?input_type=\w+\]|For further information.*")


def subject(failure: Failure) -> str:
    """What a signature is matched against."""
    frames = (f"\nat {frame.path}:{frame.function}" for frame in failure.frames)
    source = f"\n{failure.frames[0].source}" if failure.frames else ""
    return ECHOED_INPUT.sub("", failure.text) + "".join(frames) + source


class Signatures:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.patterns: list[tuple[re.Pattern[str], Rule]] = []
        self.broken: list[tuple[Rule, re.error]] = []
        for rule in rules:
            for signature in rule.signatures:
                try:
                    self.patterns.append((re.compile(signature, re.I | re.S), rule))
                except re.error as error:
                    self.broken.append((rule, error))

    def check_for(self, failure: Failure) -> Rule | None:
        """The check whose signature covers the most text, and so is the most particular."""
        text = subject(failure)
        matches = [(len(m[0]), rule) for p, rule in self.patterns if (m := p.search(text))]
        return max(matches, key=lambda match: match[0])[1] if matches else None


def area_of(failure: Failure) -> str | None:
    """A guess from the message's words, then from the frames, innermost first."""
    # The names of a user's folders say nothing.
    message = re.sub(r"(?<![\w/])/(?!dev/)[\w./-]*/", "", ECHOED_INPUT.sub("", failure.text))
    places = [
        f"{re.split('-packages/', frame.path)[-1]}:{frame.function}" for frame in failure.frames
    ]
    for text in (message, *places):
        for area, words in AREA_WORDS:
            if re.search(words, text, re.IGNORECASE):
                return area
    return None
