"""Any names, shapes and types survive each writer and reader bit for bit."""

import math
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, strategies as st

import regraft
from regraft import RegraftError, formats
from regraft.core.dtypes import STRING, dtype_named
from tests.weights.support import FIXTURES, WRITERS, arrays, described, listing, opened, write

TYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128
float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e8m0fnu string""".split()
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=12) | st.sampled_from(
    ["a", "a/b", "a.b", "a/", "../a", "a.npy", "a:0", "a\\b"]
)


@st.composite
def tensors(draw, to):
    dtype = draw(st.sampled_from([dtype for dtype in map(dtype_named, TYPES) if formats.writer(to).holds(dtype)]))
    shape = draw(st.lists(st.integers(0, 4), max_size=4))
    count = math.prod(shape)
    if dtype == STRING:
        words = st.binary(max_size=5).map(lambda word: word.rstrip(b"\0") if to == "npz" else word)
        return np.array(draw(st.lists(words, min_size=count, max_size=count)), object).reshape(shape)
    bits = np.random.default_rng(draw(st.integers(0, 99))).integers(
        2 if dtype.kind == "b" else 256, size=count * dtype.itemsize
    )
    values = bits.astype(np.uint8).view(dtype).reshape(shape)
    return values.T if draw(st.booleans()) else values


@pytest.mark.parametrize("to", WRITERS)
@given(data=st.data())
def test_anything_survives(to, data):
    values = data.draw(st.dictionaries(NAMES, tensors(to), min_size=1, max_size=5))
    options = {"npz": {"compress": st.booleans()}, "safetensors": {"shard_size": st.integers(1, 2000)}}.get(to, {})
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "out"), to, values, **data.draw(st.fixed_dictionaries(options)))
        assert listing(path) == described(values)


@pytest.mark.parametrize("to", WRITERS)
def test_the_same_weights_give_the_same_bytes(to, tmp_path):
    for folder in "ab":
        regraft.convert(FIXTURES / "module.pt", output=tmp_path / folder / "out", to=to)
    first, second = ({file.name: file.read_bytes() for file in (tmp_path / folder).iterdir()} for folder in "ab")
    assert first == second


@pytest.mark.parametrize(("to", "options"), [*((to, {}) for to in WRITERS), ("npz", {"compress": True})])
def test_a_large_tensor_is_never_held_whole(to, options, tmp_path):
    values = {"w": np.resize(np.arange(1001, dtype=np.float32), (2001, 4001))}
    source = write(tmp_path / "in" / "model", to, values, **options)
    regraft.inspect(source)  # so that imports are not counted
    tracemalloc.start()
    regraft.convert(source, output=tmp_path / "out", to=to)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values["w"].nbytes / 3
    assert listing(tmp_path / "out") == described(values)


def test_an_index_of_several_blocks(tmp_path):
    values = {f"{'scope/' * 30}{number}": np.int32(number) for number in range(3000)}
    assert arrays(write(tmp_path / "model.ckpt", "tf-checkpoint", values)) == values


def test_numpy_loads_what_is_written(tmp_path):
    values = {"conv/W": np.arange(6.0).reshape(2, 3), "step": np.array(3), "half": np.ones(2, dtype_named("bfloat16"))}
    write(tmp_path / "out.npy", "npy", values, {"conv/W": ("conv", "W")})
    loaded = np.load(tmp_path / "out.npy", allow_pickle=True).item()
    assert described({"conv/W": loaded.pop("conv")["W"], **loaded}) == described(values)
    values = {"conv/W": values["conv/W"], "words": np.array([b"a", b"bc"], object)}
    with np.load(write(tmp_path / "out.npz", "npz", values, compress=True)) as loaded:
        assert described(loaded) == described(values)


def test_the_safetensors_library_loads_each_shard(tmp_path):
    values = {"a": np.ones(3, np.int8), "b": np.arange(4.0), "c": np.arange(100.0), "d": np.zeros((0, 2), np.float16)}
    write(tmp_path / "model.safetensors", "safetensors", values, shard_size=40)
    shards = [safetensors.numpy.load_file(tmp_path / f"model-0000{n}-of-00003.safetensors") for n in (1, 2, 3)]
    assert [sorted(shard) for shard in shards] == [["a", "b"], ["c"], ["d"]]
    assert described(shards[0] | shards[1] | shards[2]) == described(values) == listing(tmp_path)


def test_torch_storages_are_aligned_for_a_memory_map(tmp_path):
    path = write(tmp_path / "out.pt", "torch", {"a": np.full(3, 7, np.int8), "b": np.full(5, 9, np.int8)})
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    assert [path.read_bytes().index(run) % 64 for run in (b"\7" * 3, b"\t" * 5)] == [0, 0]


def test_a_tensor_named_like_a_container_keeps_both(tmp_path):
    values = {"a": np.ones(1), "a.b": np.ones(2), "c.d": np.ones(3)}
    path = write(tmp_path / "out.pt", "torch", values, {"a.b": ("a", "b"), "c.d": ("c", "d")})
    assert listing(path) == described(values)
    assert opened(path).nesting == {"c.d": ("c", "d")}


@pytest.mark.parametrize(
    ("to", "values", "message"),
    [
        ("safetensors", {"__metadata__": np.ones(1)}, "__metadata__"),
        ("tf-checkpoint", {"": np.ones(1)}, "cannot hold the name"),
        ("tf-checkpoint", {"\0a": np.ones(1)}, "cannot hold the name"),
        ("npz", {"a\0b": np.ones(1)}, "cannot have this name"),
        ("npz", {"word": np.array([b"a\0"], object)}, "word: .*zero byte"),
    ],
)
def test_what_would_not_come_back_is_refused(to, values, message, tmp_path):
    with pytest.raises(RegraftError, match=message):
        write(tmp_path / "out", to, values)
    assert not list(tmp_path.iterdir())


def test_a_string_is_refused_by_name_unless_dropped(tmp_path, cli):
    out = tmp_path / "out.pt"
    assert "words (string)" in cli("convert", FIXTURES / "v2.ckpt", "-o", out, status=2).stderr
    cli("convert", FIXTURES / "v2.ckpt", "-o", out, "--drop", "words")
    assert "float32" in arrays(out)


def test_a_folder_means_the_whole_file_and_not_the_older_shards(tmp_path):
    write(tmp_path / "model.safetensors", "safetensors", {"a": np.zeros(2), "b": np.zeros(2)}, shard_size=1)
    newer = {"a": np.ones(2)}
    write(tmp_path / "model.safetensors", "safetensors", newer)
    assert listing(tmp_path) == described(newer)


def test_a_hub_folder_with_one_pytorch_file_opens(tmp_path):
    values = {"a": np.ones(2)}
    write(tmp_path / "pytorch_model.bin", "torch", values)
    assert listing(tmp_path) == described(values)
