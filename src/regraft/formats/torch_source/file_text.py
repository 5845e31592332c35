"""The text of the generated file."""

from collections.abc import Iterator, Mapping, Sequence

from regraft.core.dtypes import dtype_name
from regraft.core.request import TensorSpec
from regraft.core.text import shape_text
from regraft.formats.torch_source import helpers
from regraft.formats.torch_source.members import REQUIRED, Member, ModuleClass, members_in
from regraft.formats.torch_source.printing import INDENT, WIDTH, body_lines, lines, quoted, text
from regraft.formats.torch_source.syntax import Expr, Var, expr, flattened, name, nn, torch, walk

_DOCSTRING = '''\
"""A trained network as PyTorch source, written by regraft.

`load()` returns it with its weights, in eval mode. INPUTS and OUTPUTS are the
original's names for the arguments and results of `forward`, which keep the
original's layout. Any HEADS are its last layers, which fine-tuning may resize.
"""'''

_NUMBERS = {"flag": "bool", "real": "float"}  # by the variable's hint
_CONTAINERS = {
    "list": "list[torch.Tensor]",
    "packed": "nn.utils.rnn.PackedSequence",
    "pair": "tuple[torch.Tensor, torch.Tensor]",
}
_NUMERIC = ("int", "len", "max", "min")  # `torch.fx` follows these over a dynamic size only if it is told to


def source(
    classes: Sequence[ModuleClass],
    inputs: Mapping[str, TensorSpec],
    outputs: Mapping[str, TensorSpec],
    origin: Mapping[str, str],
) -> str:
    used = {leaf.text for module in classes for tree in _trees(module) for leaf in walk(tree) if leaf.form == "name"}
    net, wrapped = classes[-1], [f'torch.fx.wrap("{builtin}")' for builtin in _NUMERIC if builtin in used]
    annotated = any(var.holds in ("list", "pair") for module in classes for var in module.inputs)
    wishes = {"fit_head": net.heads, "copy_shared": net.ties, "torch": wrapped or annotated or _tied_heads(net)}
    others = [helper for helper, wanted in wishes.items() if wanted]
    imports, needed = helpers.needed_by(used, ["Path", "load_file", "nn", *others])
    header = [
        _DOCSTRING,
        "",
        *imports,
        "",
        *(line for key, value in origin.items() for line in _comment(key, value)),
        "",
        *_specs("INPUTS", inputs),
        *_specs("OUTPUTS", outputs),
        *(lines("HEADS = ", expr(net.heads), 0) if net.heads else ()),
        'WEIGHTS = Path(__file__).with_suffix(".safetensors")',
        *(["", *wrapped] if wrapped else ()),
    ]
    parts = ["\n".join(header), *needed, *("\n".join(_class(module)) for module in classes), "\n".join(_load(net))]
    return "\n\n\n".join(parts) + "\n"


def _load(net: ModuleClass) -> Iterator[str]:
    yield "def load(weights=WEIGHTS):"
    yield f"{INDENT}net, state = Net(), load_file(weights)"
    if net.heads:
        yield from (f"{INDENT}for name in HEADS:", f"{INDENT * 2}fit_head(net, name, state)")
    yield f"{INDENT}net.load_state_dict(state)"
    for copy, original in _tied_heads(net):  # a new head no longer shares the weight that the old one did
        yield from lines("if ", torch.equal(name("state")[copy], name("state")[original]), 1, ":")
        yield _tie("net", copy, original)
    yield f"{INDENT}return net.eval()"


def _tied_heads(net: ModuleClass) -> list[tuple[str, str]]:
    return [tie for tie in net.ties if any(path.rpartition(".")[0] in net.heads for path in tie)]


def _tie(owner: str, copy: str, original: str) -> str:
    line = f"{INDENT * 2}{owner}.{copy} = {owner}.{original}"
    return line if len(line) <= WIDTH else f"{line}  # fmt: skip"


def _comment(key: str, value: str) -> list[str]:
    line = f"# {quoted(f'{key}: {value}')[1:-1]}".rstrip()
    return [line] if len(line) <= WIDTH else line.replace(": ", ":\n#   ", 1).replace("), ", ")\n#   ").splitlines()


def _trees(module: ModuleClass) -> Iterator[Expr]:
    yield from (statement.value for statement in flattened(module.body))
    yield from (member.constructor.call() for member in members_in(module.body))
    yield from (argument.default for argument in module.arguments)


def _specs(title: str, specs: Mapping[str, TensorSpec]) -> list[str]:
    def described(spec: TensorSpec) -> str:
        return shape_text(spec.shape) if spec.dtype is None else f"{dtype_name(spec.dtype)} {shape_text(spec.shape)}"

    if not specs:
        return [f"{title} = []"]
    return [f"{title} = [", *(f"{INDENT}{quoted(key)},  # {described(spec)}" for key, spec in specs.items()), "]"]


def _class(module: ModuleClass) -> Iterator[str]:
    yield f"class {module.name.text}(nn.Module):"
    if members := members_in(module.body):
        formals = [a.value if a.default == REQUIRED else Expr("keyword", a.name, [a.default]) for a in module.arguments]
        yield from lines("def ", Expr("name", "__init__")(name("self"), *formals), 1, ":")
        yield f"{INDENT * 2}super().__init__()"
        for member in members:
            yield from _member(member)
        yield from (_tie("self", *tie) for tie in module.ties)
        if module.ties:
            yield f"{INDENT * 2}self.register_state_dict_post_hook(copy_shared)"
        yield ""
    yield from lines("def ", name("forward")(name("self"), *map(_formal, module.inputs)), 1, ":")
    yield from body_lines(module.body, 2)
    if states := [member for member in members if member.kind == "state"]:
        yield from ("", f"{INDENT}def reset(self):", f'{INDENT * 2}"""Make the next call a first one."""')
        yield from (f"{INDENT * 2}{text(state)}.reset()" for state in states)


def _formal(var: Var) -> Expr:
    """TorchScript takes an argument with no annotation for a tensor."""
    kind = _NUMBERS.get(var.hint, "int") if var.holds == "number" else _CONTAINERS.get(var.holds)
    return var if kind is None else Expr("name", f"{var.text}: {kind}")


def _member(member: Member) -> list[str]:
    made = member.constructor.call()
    if member.kind == "buffer":
        return lines("", name("self").register_buffer(expr(member.text), made), 2)
    return lines(f"{text(member)} = ", nn.Parameter(made) if member.kind == "parameter" else made, 2)
