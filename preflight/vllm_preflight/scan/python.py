"""`LLM(...)` and `EngineArgs(...)` calls, read from the syntax tree."""

import ast
import operator
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from vllm_preflight.errors import InputError, Unknown
from vllm_preflight.launch.launch import Request, Unreadable
from vllm_preflight.scan.found import Found, Site, unknown

CLASSES = ("LLM", "EngineArgs", "AsyncEngineArgs")
ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
READING = ("get", "items", "keys", "values", "copy")
LARGEST = 1 << 16


class Module:
    """A constant is a name that the whole file binds once, and never changes."""

    def __init__(self, tree: ast.Module) -> None:
        self.imports: dict[str, str] = {}
        self.assigned: dict[str, ast.expr] = {}
        self.bindings: Counter[str] = Counter()
        self.touched: set[str] = set()
        self.values: dict[str, Any] = {}
        for node in ast.walk(tree):
            self._note(node)

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Call) and not self.dotted(node.func).startswith("vllm."):
            # A function may change the dictionary that it is given.
            given = [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg)]
            self.touched.update(item.id for item in given if isinstance(item, ast.Name))
        match node:
            case ast.Import(names=names):
                self.imports.update(
                    (a.asname or a.name.split(".")[0], a.name if a.asname else a.name.split(".")[0])
                    for a in names
                )
            case ast.ImportFrom(module=module, names=names, level=level):
                if module == "vllm" and names[0].name == "*":
                    self.imports.update((name, f"vllm.{name}") for name in CLASSES)
                for alias in names:
                    self.imports[alias.asname or alias.name] = f"{'.' * level}{module}.{alias.name}"
                    self.bindings[alias.asname or alias.name] += 1
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                self.assigned[name] = value
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                self.assigned[name] = value
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
                self.bindings[name] += 1
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store() | ast.Del()):
                self.touched.add(name)
            case ast.Subscript(value=ast.Subscript(value=ast.Name(id=name)), ctx=ast.Store()):
                self.touched.add(name)
            case ast.Attribute(value=ast.Name(id=name), attr=method) if method not in READING:
                self.touched.add(name)

    def dotted(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self.dotted(node.value)}.{node.attr}"
        return self.imports.get(node.id, "") if isinstance(node, ast.Name) else ""

    def constant(self, name: str) -> Any:
        if name not in self.values:
            if self.bindings[name] != 1 or name not in self.assigned:
                raise Unknown
            self.values[name] = self.value(self.assigned.pop(name))
        if name in self.touched and isinstance(self.values[name], (dict, list)):
            raise Unknown
        return self.values[name]

    def value(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value=str() | int() | float() | None as value):
                return value
            case ast.Name(id=name):
                return self.constant(name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return list(map(self.value, items))
            case ast.Dict(keys=keys, values=values):
                return {
                    str(self.value(k)): self.value(v) for k, v in zip(keys, values, strict=True)
                }
            case ast.Call(func=ast.Name(id="dict"), args=[], keywords=given) if all(
                k.arg for k in given
            ):
                return {k.arg: self.value(k.value) for k in given}
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self.number(operand)
            case ast.BinOp(left=left, op=ast.Add(), right=right) if isinstance(
                self.value(left), str
            ):
                return self.text([left, right])
            case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC:
                if self.number(right) or not isinstance(op, ast.FloorDiv):
                    return ARITHMETIC[type(op)](self.number(left), self.number(right))
            case ast.JoinedStr(values=parts):
                return self.text(parts)
            case ast.FormattedValue(value=inner, conversion=-1, format_spec=None):
                return self.value(inner)
            case ast.Attribute(attr="float16" | "bfloat16" | "float32" as name) if self.dotted(
                node
            ).startswith("torch."):
                return name
        raise Unknown

    def number(self, node: ast.expr) -> float:
        if isinstance(value := self.value(node), (int, float)) and abs(value) < 2**63:
            return value
        raise Unknown

    def text(self, parts: list[ast.expr]) -> str:
        if len(text := "".join(str(self.value(part)) for part in parts)) > LARGEST:
            raise Unknown
        return text

    def argument(self, name: str, node: ast.expr) -> Any:
        try:
            return self.value(node)
        except Unknown:
            return Unreadable(f"the file does not give the value of {name}")

    def environment(self, tree: ast.Module, before: int) -> Iterator[tuple[str, str]]:
        for statement in tree.body:
            for node in ast.walk(statement):
                match node:
                    case (
                        ast.Assign(targets=[ast.Subscript(value=owner, slice=key)], value=value)
                        | ast.Call(
                            func=ast.Attribute(value=owner, attr="setdefault"), args=[key, value]
                        )
                    ) if self.dotted(owner) == "os.environ":
                        name, text = str(self.argument("", key)), self.argument("", value)
                        always = node in (statement, getattr(statement, "value", None))
                        sure = always and node.lineno < before and isinstance(text, str)
                        yield name, text if sure else unknown(name)


def read(text: str, host: Site) -> Iterator[Found]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except (SyntaxError, ValueError, MemoryError) as error:
        place = f" on line {line}" if (line := getattr(error, "lineno", None)) else ""
        raise InputError(f"this Python cannot parse it{place}") from None
    module = Module(tree)
    for call in ast.walk(tree):
        if isinstance(call, ast.Call):
            path = module.dotted(call.func).split(".")
            if path[0] == "vllm" and path[-1] in CLASSES:
                site = host.with_env(dict(module.environment(tree, call.lineno)))
                yield launch(
                    call,
                    module,
                    replace(site, env_open="environ.update" in text or "load_dotenv" in text),
                )


def launch(call: ast.Call, module: Module, site: Site) -> Found:
    keywords = {"model": module.argument("model", call.args[0])} if call.args else {}
    whole = len(call.args) < 2
    for keyword in call.keywords:
        value = module.argument(keyword.arg or "", keyword.value)
        if keyword.arg:
            keywords[keyword.arg] = value
        elif isinstance(value, dict):
            keywords.update(value)
        else:
            whole = False
    model = keywords.pop("model", None)
    request = Request(
        "api", model if isinstance(model, str) and model else unknown("model"), (), keywords
    )
    doubt = None if whole else "the call has arguments that the file does not give"
    return Found(request, replace(site, doubt=doubt), call.lineno)
