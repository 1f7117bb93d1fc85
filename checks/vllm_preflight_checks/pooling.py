"""The runner and conversion against the architecture, and Sentence Transformers modules."""

from collections.abc import Iterator

from vllm_preflight.plugin import (
    Architecture,
    Launch,
    Mend,
    Model,
    Problem,
    Release,
    Serving,
    error,
    rule,
    warning,
)


@rule(
    "pooling.runner",
    since="0.10.1",
    signatures=[
        "This model does not support `?--(?:runner|convert)",
        r"This model does not support the '\w+' task",
    ],
)
def runner(
    launch: Launch, serving: Serving, architecture: Architecture, model: Model, vllm: Release
) -> Iterator[Problem]:
    """`--runner` or `--convert` asks for something that the architecture cannot be.

    Predicts: `This model does not support --runner generate.`

    Fix: leave the flags out, or use `--runner pooling` together with `--convert`.
    """
    asked, convert = launch.text("runner", "auto"), launch.text("convert", "auto")
    converted = not serving.traits & {"pooling", "backend"}
    generates = architecture.implied_convert == "none" and not model.has("modules.json")
    if asked == "generate" and "generate" not in serving.traits:
        message = f"{serving.architecture} is a pooling model, and cannot generate text."
        yield error(
            message,
            "Leave out --runner.",
            predicts="This model does not support `--runner generate`.",
            mends=[Mend({"runner": None}, "text generation")],
        )
    elif asked == "pooling" and convert == "none" and converted:
        message = f"{serving.architecture} is no pooling model unless it is converted."
        yield error(
            message,
            "Leave out --convert.",
            predicts="This model does not support `--runner pooling`.",
            mends=[Mend({"convert": None})],
        )
    elif (
        convert not in ("auto", "none")
        and converted
        and (asked == "generate" or (asked == "auto" and generates and vllm < "0.22.0"))
    ):
        message = (
            f"--convert {convert} makes a pooling model, "
            "and the runner would be the generating one."
        )
        yield error(
            message,
            "Use --runner pooling.",
            predicts="AssertionError, in adapters.py",
            mends=[Mend({"runner": "pooling"})],
        )


@rule("pooling.modules", signatures=["JSONDecodeError.*:get_pooling_config"])
def modules(model: Model, launch: Launch, vllm: Release) -> Iterator[Problem]:
    """`modules.json` is damaged, or lists a module whose folder is missing.

    Without its pooling config a model is pooled in vLLM's default way, which may not be how it was
    trained.

    Predicts: `Repo id must be in the form 'repo_name' or 'namespace/repo_name'`

    Fix: copy the module's folder, such as `1_Pooling`, from the original repo.
    """
    if damage := model.damage("modules.json"):
        yield error(f"modules.json {damage.what}.", damage.fix, where=model.path("modules.json"))
        return
    listed = model.json("modules.json")
    for module in listed if isinstance(listed, list) else ():
        kind = str(module.get("type", "")).rpartition(".")[2] if isinstance(module, dict) else ""
        if kind not in ("Pooling", "Dense"):
            continue
        file = f"{module.get('path')}/config.json"
        fix = f"Copy the folder {module.get('path')} from the original repo."
        if ".." not in file and not file.startswith("/") and model.lacks(file):
            consulted = launch.text("runner") != "generate" and module["type"].endswith(
                ".models.Pooling"
            )
            if consulted and vllm < "0.14.0":
                yield error(
                    f"modules.json lists {file}, which is missing.",
                    fix,
                    predicts="Repo id must be in the form 'repo_name' or 'namespace/repo_name'",
                )
            else:
                yield warning(
                    f"modules.json lists {file}, which is missing, "
                    "so the embeddings may differ from the original's.",
                    fix,
                )
        elif ".." not in file and not file.startswith("/") and (damage := model.damage(file)):
            yield (error if kind == "Pooling" and launch.text("runner") != "generate" else warning)(
                f"{file} {damage.what}.", damage.fix, where=model.path(file)
            )
