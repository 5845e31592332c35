"""A format is one folder and one line."""

import ast
import pkgutil
from pathlib import Path

import pytest

import regraft
from regraft import formats
from tests.requests.networks import NETWORKS

SOURCE = Path(regraft.__file__).parent
RECORDS = dict(zip(formats.FOLDERS, formats.records(), strict=True))
OWNERS = {
    name: folder
    for folder, record in RECORDS.items()
    for name in (folder, record.name, *(record.reader.variants if record.reader else ()))
}
# The same words with another meaning.
HOMONYMS = {
    "formats/__init__.py": OWNERS.keys(),  # the list itself
    "formats/pytorch/containers.py": {"pickle"},  # a member of the oldest archives
    "formats/pytorch/reader.py": {"pickle"},  # a kind of container
    "formats/torch_source/file_text.py": {"torch"},  # an import of the generated file
    "formats/torch_source/helpers.py": {"torch"},  # the same
    "recipe/inflation.py": {"caffe"},  # a choice of --layout
    "recipe/kernel_layouts.py": {"tensorflow", "pytorch"},  # the other choices
    "runtime/tracing/calls.py": {"torch"},  # a key of sys.modules
}


def names_tested_by(source):
    """Strings that are compared, matched, or listed in a collection."""
    for node in ast.walk(ast.parse(source)):
        is_prefix_test = isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "startswith"
        if is_prefix_test or isinstance(node, ast.Compare | ast.MatchValue | ast.Tuple | ast.List | ast.Set | ast.Dict):
            parts = node.keys if isinstance(node, ast.Dict) else ast.iter_child_nodes(node)
            yield from (part.value for part in parts if isinstance(part, ast.Constant) and part.value in OWNERS)


@pytest.mark.parametrize(
    "line",
    ['a == "caffe"', 'a in ("caffe", "x")', '{"caffe": 1}[a]', 'a.startswith("caffe")', 'match a:\n case "caffe": b'],
)
def test_each_way_to_test_a_name_is_seen(line):
    assert list(names_tested_by(line)) == ["caffe"]


def test_nothing_outside_a_format_s_folder_tests_its_name():
    found = set()
    for path in SOURCE.rglob("*.py"):
        place, text = path.relative_to(SOURCE), path.read_text("utf-8")
        names = set(names_tested_by(text)) if any(f'"{name}"' in text for name in OWNERS) else set()
        foreign = {name for name in names if place.with_suffix("").parts[:2] != ("formats", OWNERS[name])}
        found |= {(place.as_posix(), name) for name in foreign - set(HOMONYMS.get(place.as_posix(), ()))}
    assert not found


def test_every_format_is_listed():
    assert {module.name for module in pkgutil.iter_modules(formats.__path__)} == {*formats.FOLDERS, "record"}


def test_no_two_formats_share_a_name():
    names = [name for record, reader in formats.readers() for name in (record.name, *reader.variants)]
    assert len(names) == len(set(names))


def test_every_graph_format_answers_the_table_of_requests():
    assert NETWORKS.keys() == {record.name for record in RECORDS.values() if record.graphs}


def test_the_decorators_of_each_format_are_public():
    decorators = {name: each for r in RECORDS.values() if r.graphs for name, each in r.graphs.decorators.items()}
    assert decorators.keys() >= {"caffe_layer", "samediff_op", "tensorflow_op"}
    assert all(name in regraft.__all__ and getattr(regraft, name) is each for name, each in decorators.items())


def test_the_help_lists_what_can_be_written(cli):
    assert "torch-source" in cli("convert", "--help").stdout
    listed = cli("inflate", "--help").stdout
    assert "tf-checkpoint" in listed and "torch-source" not in listed
