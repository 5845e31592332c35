"""The text of the generated file."""

from collections.abc import Iterator, Mapping, Sequence

from regraft.core.dtypes import dtype_name
from regraft.core.request import TensorSpec
from regraft.core.text import shape_text
from regraft.formats.torch_source import helpers
from regraft.formats.torch_source.members import REQUIRED, Member, ModuleClass, members_in
from regraft.formats.torch_source.printing import INDENT, WIDTH, body_lines, lines, quoted, text
from regraft.formats.torch_source.syntax import Expr, expr, flattened, name, nn, walk

_DOCSTRING = '''\
"""A trained network as PyTorch source, written by regraft.

`load()` returns it with its weights, in eval mode. INPUTS and OUTPUTS are the
original's names for the arguments and results of `forward`, which keep the
original's layout.
"""'''

_LOAD = """\
def load(weights=WEIGHTS):
    net = Net()
    net.load_state_dict(load_file(weights))
    return net.eval()"""


def source(
    classes: Sequence[ModuleClass],
    inputs: Mapping[str, TensorSpec],
    outputs: Mapping[str, TensorSpec],
    origin: Mapping[str, str],
) -> str:
    used = {leaf.text for module in classes for tree in _trees(module) for leaf in walk(tree) if leaf.form == "name"}
    imports, needed = helpers.needed_by({*used, "Path", "load_file", "nn"})
    header = [
        _DOCSTRING,
        "",
        *imports,
        "",
        *(line for key, value in origin.items() for line in _comment(key, value)),
        "",
        *_specs("INPUTS", inputs),
        *_specs("OUTPUTS", outputs),
        'WEIGHTS = Path(__file__).with_suffix(".safetensors")',
    ]
    parts = ["\n".join(header), *needed, *("\n".join(_class(module)) for module in classes), _LOAD]
    return "\n\n\n".join(parts) + "\n"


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
        for copy, original in module.ties:
            line = f"{INDENT * 2}{text(copy)} = {text(original)}"
            yield line if len(line) <= WIDTH else f"{line}  # fmt: skip"
        yield ""
    yield from lines("def ", name("forward")(name("self"), *module.inputs), 1, ":")
    yield from body_lines(module.body, 2)
    if states := [member for member in members if member.kind == "state"]:
        yield from ("", f"{INDENT}def reset(self):", f'{INDENT * 2}"""Make the next call a first one."""')
        yield from (f"{INDENT * 2}{text(state)}.reset()" for state in states)


def _member(member: Member) -> list[str]:
    made = member.constructor.call()
    if member.kind == "buffer":
        return lines("", name("self").register_buffer(expr(member.text), made), 2)
    return lines(f"{text(member)} = ", nn.Parameter(made) if member.kind == "parameter" else made, 2)
