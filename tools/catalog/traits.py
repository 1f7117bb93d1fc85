"""How an architecture's code builds and loads a model, read from vLLM's source.

A rule fires only on an architecture that has the matching trait, so a doubt leaves the trait out.
"""

import ast
import copy
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

MODEL_CODE = re.compile(r"vllm\.(model_executor\.models|models)\.")
SHARED_CODE = re.compile(r"\.models\.(interfaces\w*|utils|registry|adapters|vision|config)$")
TOWERS = {"visual", "vision_tower", "vision_model", "vision_encoder", "vpm", "vit"}
# Ways in which a tower copes with heads that the tensor parallel size does not divide.
TOWER_ESCAPE = re.compile(
    r"is_vit_use_data_parallel\([^)]|num_dummy_heads|(disable_tp|use_data_parallel) ?= ?True"
    r"|(?:if|or|and|=) [^\n]*heads % [^\n]*tp_size[^\n]*(?<!:)$",
    re.MULTILINE,
)

# Ways in which a loader passes over a tensor that it has no parameter for.
LENIENT_LOADER = re.compile(
    r"(if|or) \w+ (not )?in (params_dict|params|self\.\w+)|params_dict\.get"
    r"|ignore_unexpected_prefixes"
    r"|except KeyError|in weights if|filter"
)
PADDED_WIDTH = re.compile(r"pad\w*intermediate|intermediate\w*pad")


class Definition:
    """A class, function or constant at the top of a model's module."""

    def __init__(self, module: "Module", node: ast.stmt) -> None:
        self.module, self.node = module, node
        if isinstance(node, ast.ClassDef):
            node.decorator_list = []  # they name the input processor, which is no part of the model

    @cached_property
    def text(self) -> str:
        lines = self.module.lines[self.node.lineno - 1 : self.node.end_lineno]
        return "\n".join(line.partition("  # ")[0] for line in lines)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", self.text))

    @cached_property
    def uses(self) -> list["Definition"]:
        return list(self.module.named_in(self.node))

    @cached_property
    def first_resort(self) -> str:
        """Its `load_weights`, without what it does for a tensor that is no part of a fused one."""
        loader = copy.deepcopy(self.method("load_weights")) or ast.Pass()
        for node in ast.walk(loader):
            if isinstance(node, ast.For) and ast.unparse(node.iter) == "stacked_params_mapping":
                node.orelse = []
        return ast.unparse(loader)

    def lineage(self) -> Iterator["Definition"]:
        if isinstance(self.node, ast.ClassDef):
            yield self
            for base in self.node.bases:
                for parent in self.module.named_in(
                    base.value if isinstance(base, ast.Subscript) else base
                ):
                    yield from parent.lineage() if parent is not self else ()

    def method(self, name: str) -> ast.FunctionDef | None:
        members = (node for owner in self.lineage() for node in ast.iter_child_nodes(owner.node))
        return next((m for m in members if isinstance(m, ast.FunctionDef) and m.name == name), None)


class Module:
    def __init__(self, source: "Source", name: str, path: Path) -> None:
        self.source = source
        text = path.read_text()
        self.lines = text.split("\n")
        tree = ast.parse(text)
        package = name.split(".") if path.stem == "__init__" else name.split(".")[:-1]
        self.definitions = {
            label: Definition(self, node) for node in tree.body if (label := defined_name(node))
        }
        self.imports: dict[str, list[tuple[str, str]]] = {}
        for node in statements(tree):
            if isinstance(node, ast.ImportFrom):
                parents = package[: len(package) - node.level + 1] if node.level else []
                home = ".".join([*parents, *filter(None, [node.module])])
                for alias in node.names:
                    self.imports.setdefault(alias.asname or alias.name, []).append(
                        (home, alias.name)
                    )

    def find(self, name: str) -> Definition | None:
        if name in self.definitions:
            return self.definitions[name]
        # A package may pick its implementation by platform; the catalog describes NVIDIA's.
        places = sorted(self.imports.get(name, ()), key=lambda place: "nvidia" not in place[0])
        module = self.source.module(places[0][0]) if places else None
        return module.find(places[0][1]) if module and module is not self else None

    def named_in(self, node: ast.AST) -> Iterator[Definition]:
        names = dict.fromkeys(n.id for n in ast.walk(node) if isinstance(n, ast.Name))
        return filter(None, map(self.find, names))


class Source:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.modules: dict[str, Module | None] = {}

    def module(self, name: str) -> Module | None:
        if name not in self.modules:
            stem = self.root.joinpath(*name.split("."))
            paths = [p for p in (stem.with_suffix(".py"), stem / "__init__.py") if p.exists()]
            wanted = paths and MODEL_CODE.match(name) and not SHARED_CODE.search(name)
            self.modules[name] = Module(self, name, paths[0]) if wanted else None
        return self.modules[name]


def statements(node: ast.AST) -> Iterator[ast.AST]:
    for field in ("body", "orelse"):
        for child in getattr(node, field, ()):
            yield child
            yield from statements(child)


def defined_name(node: ast.stmt) -> str | None:
    if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
        return node.name
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return target.id if isinstance(target, ast.Name) else None


def reach(starts: Iterable[Definition]) -> set[Definition]:
    found, pending = set(), list(starts)
    while pending:
        if (definition := pending.pop()) not in found:
            found.add(definition)
            pending += definition.uses
    return found


def assignments(model: Definition) -> Iterator[tuple[str, Definition, ast.expr]]:
    """Each `self.name = value` of a class and its parents."""
    for owner in model.lineage():
        for node in statements(owner.node):
            if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                if isinstance(target, ast.Attribute) and ast.unparse(target.value) == "self":
                    yield target.attr, owner, node.value


def keeps_roots(model: Definition) -> bool:
    """Whether the class's name mapper leaves the first part of a name to its prefix table."""
    for owner in model.lineage():
        for node in ast.iter_child_nodes(owner.node):
            if isinstance(node, ast.Assign) and defined_name(node) == "hf_to_vllm_mapper":
                if isinstance(node.value, ast.Attribute):
                    return all(map(keeps_roots, owner.module.named_in(node.value)))
                text = ast.unparse(node.value)
                substrings = "".join(re.findall(r"orig_to_new_substr=(\{.*?\}|\w+)", text))
                loose = re.search(r"regex|suffix|transform|renaming|\||'':", text)
                return (
                    text.startswith("WeightsMapper(")
                    and not loose
                    and not re.search(r"^\w|'[^.'][^']*':", substrings)
                )
    return False


def loader_roots(model: Definition) -> list[str] | None:
    """The first parts of tensor names that the model takes, if it refuses all others."""
    loader = model.method("load_weights")
    nodes = list(ast.walk(loader)) if loader else []
    calls = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    text = ast.unparse(loader) if loader else ""
    if calls != {"AutoWeightsLoader", "loader.load_weights"} or re.search(
        r"\bfor\b|_substrs|prefixes=[a-z]", text
    ):
        return None
    if "mapper" in text and not ("self.hf_to_vllm_mapper" in text and keeps_roots(model)):
        return None
    skipped = re.findall(r"'(\w+)[\w.]*'", text)
    modules = [
        name
        for name, _, value in assignments(model)
        if re.search(r"\w\(|\.model$", ast.unparse(value))
    ]
    return sorted({*skipped, *modules, "model", "lm_head"} - {"logits_processor", "sampler"})


def is_strict(loader_source: str) -> bool:
    return "AutoWeightsLoader" in loader_source and not LENIENT_LOADER.search(loader_source)


def read(source: Source, module_name: str, class_name: str) -> tuple[set[str], list[str] | None]:
    """An architecture's traits, and the roots of the tensor names that it loads."""
    module = source.module(module_name)
    model = module.find(class_name) if module else None
    if not model:
        return set(), None
    tower = reach(
        part
        for name, owner, value in assignments(model)
        if name in TOWERS
        for part in owner.module.named_in(value)
    )
    decoder = reach([model]) - tower
    words = {word for definition in decoder for word in definition.words}
    wraps = "init_vllm_registered_model" in words

    def builds(layer: str, setting: str) -> bool:
        return wraps or (layer in words and setting in words)

    loader = model.method("load_weights")
    returns = [n for n in getattr(loader, "body", ()) if isinstance(n, ast.Return) and n.value]
    tower_text = "\n".join(definition.text for definition in tower)
    loaders = "\n".join(part.first_resort for part in decoder)
    own_parts = {"v_head", "value_head", "score"} | (
        set() if wraps or tower else {"language_model", "visual", "vision_tower"}
    )
    qkv_calls = re.findall(
        r"QKVParallelLinear\((.*?)prefix=", "\n".join(part.text for part in decoder), re.DOTALL
    )
    holds = {
        "qkv_bias": not wraps
        and bool(qkv_calls)
        and all("bias=True" in call for call in qkv_calls),
        "refuses_foreign": is_strict(ast.unparse(loader or ast.Pass())) and not own_parts & words,
        "refuses_extra_layers": is_strict(loaders)
        and not wraps
        and not re.search(r"layer_(idx|id|num)|num_hidden_layers|spec_layer|\.layers\)", loaders),
        "splits_kv": builds("QKVParallelLinear", "num_key_value_heads"),
        "splits_mlp": builds("RowParallelLinear", "intermediate_size")
        and not any(map(PADDED_WIDTH.search, words)),
        "splits_vocabulary": builds("VocabParallelEmbedding", "vocab_size"),
        "splits_tower": bool(re.search(r"QKVParallelLinear\(|divide\(\s*num_heads", tower_text))
        and not TOWER_ESCAPE.search(tower_text),
        "optional_tower": "get_limit_per_prompt"
        in ast.unparse(model.method("__init__") or ast.Pass()),
        "head": builds("ParallelLMHead", "vocab_size"),
        "nested_head": wraps or any(name == "language_model" for name, _, _ in assignments(model)),
        "rope": wraps or "get_rope" in words,
        "tracks_weights": bool(returns),
        "dummy_video_frames": module_name.endswith(".glm4_1v"),
    }
    return {trait for trait, held in holds.items() if held}, loader_roots(model)
