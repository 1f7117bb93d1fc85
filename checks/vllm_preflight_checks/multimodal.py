"""Processor configs, and the dummy media that vLLM sizes its budget with."""

import math
from collections.abc import Iterator

from vllm_preflight.plugin import (
    Config,
    Launch,
    Limit,
    Mend,
    Model,
    Problem,
    Release,
    Serving,
    Transformers,
    Unknown,
    error,
    rule,
    warning,
)
from vllm_preflight_checks.length import LARGEST_DEFAULT_BATCH, length_in_force

PROCESSOR_FILES = (
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
)
# The pixel budgets of vLLM's GLM-4V code. They are its own constants, not the processor's.
VIDEO_PIXELS = 28 * 28 * 2 * 30000
IMAGE_PIXELS = 28 * 28 * 2 * 6144
PROBE_FRAMES, PROBE_SIDE, RESIZE_FRAMES = 16, 9999999, 2


def takes_media(launch: Launch, config: Config) -> bool:
    """vLLM loads no processor when every kind of media that the model takes is turned off."""
    kinds = ["image"] if config.vision else []
    kinds += ["video"] if any("video_token" in key for key in config.stated) else []
    kinds += ["audio"] if config.stated.get("audio_config") else []
    return any(map(launch.media_limit, kinds))


@rule(
    "multimodal.processor",
    signatures=[
        "Can't load (?:image processor|video processor|feature extractor)",
        r"does not appear to have a file named \w*processor_config\.json",
        r"config file at \S+processor_config\.json' is not a valid JSON file",
    ],
)
def processor(
    model: Model,
    config: Config,
    launch: Launch,
    serving: Serving,
    transformers: Transformers,
    vllm: Release,
) -> Iterator[Problem]:
    """A multimodal model's processor config is missing or damaged.

    Saving a fine-tune often leaves it behind.

    Predicts: `Can't load image processor for ...`

    Fix: copy it from the base model, or turn all media off.
    """
    if "multimodal" not in serving.traits:
        return
    needed = takes_media(launch, config) and not launch.get("skip_tokenizer_init")
    # transformers falls back on processor_config.json, and on defaults for what that leaves out.
    combined = model.has("processor_config.json")
    for name in PROCESSOR_FILES:
        if damage := model.damage(name):
            fatal = needed and (name == "processor_config.json" or not combined)
            yield (error if fatal else warning)(
                f"{name} {damage.what}.", damage.fix, where=model.path(name)
            )
            return
    # Families that transformers lacks are processed by vLLM's own code, or by the model's.
    standard = (
        transformers.knows(config.model_type)
        and not config.auto_map
        and not model.has("tekken.json")
    )
    nested = {"image_processor", "feature_extractor"} & model.settings(
        "processor_config.json"
    ).keys()
    if needed and standard and not nested and model.lacks("preprocessor_config.json"):
        off = (
            "--language-model-only"
            if vllm >= "0.17.0"
            else """--limit-mm-per-prompt '{"image": 0, "video": 0}'"""
        )
        fix = (
            "Copy the processor's files from the model that this one was made from. "
            f"For text alone, add {off}."
        )
        report = warning if combined and transformers.major < 5 else error
        yield report(
            f"{model.name} is multimodal and has no preprocessor_config.json.",
            fix,
            predicts="Can't load image processor",
        )


class DummyMedia:
    """The square image and video with which vLLM profiles a GLM-4V model."""

    def __init__(self, patch: int, merge: int, temporal: int) -> None:
        self.cell, self.temporal = patch * merge, temporal
        self.side = self.resized(PROBE_SIDE, PROBE_FRAMES, VIDEO_PIXELS)

    def resized(self, side: int, frames: int, pixels: int) -> int:
        frames = max(frames, self.temporal)
        rounded = round(side / self.cell) * self.cell
        if round(frames / RESIZE_FRAMES) * RESIZE_FRAMES * rounded**2 <= pixels:
            return rounded
        return (
            max(1, math.floor(side / math.sqrt(frames * side * side / pixels) / self.cell))
            * self.cell
        )

    def tokens(self, frames: int, pixels: int) -> int:
        steps = max((frames + frames % self.temporal) // self.temporal, 1)
        return steps * (self.resized(self.side, frames, pixels) // self.cell) ** 2

    def shortest_length(self, with_image: bool) -> int:
        image = self.tokens(PROBE_FRAMES, IMAGE_PIXELS) if with_image else 0
        return image + self.tokens(self.temporal, VIDEO_PIXELS)


@rule(
    "multimodal.video-frames",
    since="0.11.0",
    before="0.13.0",
    signatures=["must be larger than temporal_factor"],
)
def video_frames(
    config: Config, launch: Launch, serving: Serving, vllm: Release, limit: Limit | None = None
) -> Iterator[Problem]:
    """After the largest image, the length leaves room for too few dummy video frames.

    vLLM profiles with one image and one video that fill the context. The GLM-4V family's video
    processor refuses a video of fewer frames than `temporal_patch_size`.

    Predicts: `t:1 must be larger than temporal_factor:2`

    Fix: use the length that the finding gives, turn video off, or upgrade to 0.13.0.
    """
    if "dummy_video_frames" not in serving.traits or not launch.media_limit("video"):
        return
    if config.vision is None:
        raise Unknown("the config has no vision_config")
    media = DummyMedia(
        *map(config.vision.need, ("patch_size", "spatial_merge_size", "temporal_patch_size"))
    )
    length, needed = (
        length_in_force(launch, limit),
        media.shortest_length(launch.media_limit("image") > 0),
    )
    predicts = f"t:1 must be larger than temporal_factor:{media.temporal}"
    options = launch.mapping("limit_mm_per_prompt").get("video")
    if length < needed and media.temporal > 1:
        message = (
            f"A length of {length:,} leaves room for 1 dummy video frame, "
            f"and the video processor needs {media.temporal}."
        )
        fix = (
            f"""Use --max-model-len {needed} or more, or turn video off with """
            """--limit-mm-per-prompt '{"video": 0}'. vLLM 0.13.0 and later need neither."""
        )
        no_video = {**launch.mapping("limit_mm_per_prompt"), "video": 0}
        mends = [Mend({"max_model_len": needed}), Mend({"limit_mm_per_prompt": no_video}, "video")]
        yield error(message, fix, predicts=predicts, mends=mends)
    elif (
        isinstance(options, dict)
        and vllm >= "0.11.1"
        and options.get("num_frames") in range(1, media.temporal)
    ):
        message = (
            f"--limit-mm-per-prompt sets num_frames to {options['num_frames']}, "
            f"and the video processor needs {media.temporal}."
        )
        yield error(message, f"Set num_frames to {media.temporal} or more.", predicts=predicts)


def largest_image_tokens(model: Model, config: Config) -> int | None:
    """Where the configs state it: a fixed count, or a pixel budget cut into merged patches."""
    if fixed := config.number("mm_tokens_per_image"):
        return fixed
    settings = model.settings("preprocessor_config.json")
    size = settings.get("size")
    budgets = [
        settings.get("max_pixels"),
        size.get("longest_edge") if isinstance(size, dict) else None,
    ]
    pixels = min((budget for budget in budgets if type(budget) is int), default=0)
    patch, merge = settings.get("patch_size"), settings.get("merge_size")
    if not pixels or type(patch) is not int or type(merge) is not int or patch * merge < 1:
        return None
    # Some families count a still image as two frames, and a square leaves a rim unused.
    return int(pixels // (patch * merge) ** 2 * 0.45)


@rule(
    "multimodal.item-budget",
    since="0.8.4",
    signatures=["Chunked MM input disabled but max_tokens_per_mm_item"],
)
def item_budget(
    model: Model, config: Config, launch: Launch, serving: Serving, vllm: Release
) -> Iterator[Problem]:
    """An image may not be cut across batches, and the largest one does not fit a batch.

    That is so with `--disable-chunked-mm-input` and, from 0.13.0, for Gemma 3 without it.

    Predicts: `Chunked MM input disabled but max_tokens_per_mm_item (256) is larger than
    max_num_batched_tokens (200).`

    Fix: raise the batch, or leave the flag out.
    """
    whole = launch.get("disable_chunked_mm_input") or (
        vllm >= "0.13.0" and config.model_type == "gemma3"
    )
    if (
        not whole
        or "multimodal" not in serving.traits
        or not launch.media_limit("image")
        or launch.get("mm_processor_kwargs")
    ):
        return
    tokens = launch.count("max_num_batched_tokens", LARGEST_DEFAULT_BATCH)
    if (largest := largest_image_tokens(model, config)) and tokens < largest <= launch.get(
        "max_model_len", largest
    ):
        message = (
            f"An image must fit one batch, and the largest takes at least {largest:,} tokens where "
            f"a batch has {tokens:,}."
        )
        yield error(
            message,
            "Raise --max-num-batched-tokens, or leave out --disable-chunked-mm-input.",
            predicts=(
                "Chunked MM input disabled but max_tokens_per_mm_item is larger than "
                "max_num_batched_tokens"
            ),
            mends=[
                Mend({"disable_chunked_mm_input": None}),
                Mend({"max_num_batched_tokens": None}),
            ],
        )
