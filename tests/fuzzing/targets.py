"""For each format: good files, taken from the other tests' fixtures, how to damage them, and how to use them."""

import io
import json
import lzma
import pickle
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import h5py
import numpy as np

import regraft
from regraft import RegraftError, formats
from regraft.batching.manifest import read_manifest
from regraft.core.dtypes import STRING
from regraft.core.errors import refusing_os_errors
from regraft.formats.record import GraphWriter
from regraft.formats.tensorflow.reading.text import as_binary
from regraft.wire.pickling import pickled
from regraft.wire.unpickling import Call, Global
from tests.caffe.fixtures.nets import NETS, prototxt
from tests.darknet import support as darknet
from tests.fuzzing import mutating
from tests.keras import support as keras
from tests.models import dense
from tests.mxnet import cases as mxnet_cases
from tests.samediff.graphs import FAMILIES, case
from tests.tflite import answers as tflite_answers
from tests.torch7 import support as torch7
from tests.weights.support import WRITERS, write
from tests.weights.test_other_checkpoints import flax_bytes

TESTS = Path(__file__).parents[1]
SMALL = 1 << 20  # bytes of tensors that are read whole, and written again
ARRAYS = {"a/w": np.ones((3, 3, 2, 4), np.float32), "a/b": np.arange(4, dtype=np.int8)}
ARRAYS |= {"n1/w": np.ones((4, 6)), "n1/v": np.ones((4, 6))}

RECIPE = """version = 1
drop = ["global_step", "**/Momentum"]
unused = "error"
seed = 1
[settings]
mode = { default = "a", choices = ["a", "b"], about = "which" }
[let]
half = "shape('n1/w')[1] // 2 ** 1"
[tables.kinds]
w = "weight"
[[require]]
that = "count('a/*') == 2 and largest('n{i:int}/*') in (1, 2)"
otherwise = "not this model"
[[rule]]
from = "{layer}/b"
to = '{replace(layer, "a", "b")}.bias'
when = "mode == 'a'"
steps = [{ cast = "float32" }, { scale = 2 }, { add = { value = 1, start = 1, stop = 3 } }, { flip = [0] }]
[[rule]]
from = "a/{p:kinds}"
to = "conv.{p}"
transpose = [3, 2, 0, 1]
rearrange = { pattern = "(s c) i h w -> (c s) i h w", c = 2 }
inflate = { depth = 3, axis = 2, mode = "average" }
slice = { axis = 0, start = 1, stop = 3 }
[[rule]]
from = "n{i:int}/"
to = "fc.{i - 1:02}."
[[rule.rules]]
from = ["w", "v"]
to = ["p", "q"]
concat = 0
reorder = { blocks = [1, 0], axis = 0 }
reshape = [2, "half", -1]
split = { axis = 1, sizes = [1, 2] }
[[rule.rules]]
to = "noise"
fill = "normal"
shape = ["max(1, log2(4))", 3]
dtype = "float16"
[[rule]]
to = "filter"
values = [[1, 2], [3, 4]]
divide = "sqrt(4)"
"""
MANIFEST = """version = 1
[[model]]
paths = ["zoo/deploy.prototxt", "zoo/net.caffemodel"]
output = "digits/features.onnx"
shape = { data = "?,1,28,28" }
fetch = ["conv1"]
mean = [104, 117, 123]
[[model]]
paths = "zoo/a.npz"
like = ["b.pt"]
recipe = "tensorpack"
shard-size = 1000
"""


def use_model(paths, folder):
    """Load, read, inspect and convert. The file's checksum picks the format, so a failure can be repeated."""
    model, choice = regraft.load(*paths), zlib.crc32(b"".join(path.read_bytes() for path in paths if path.is_file()))
    small = sum(tensor.nbytes for tensor in model.weights.values()) <= SMALL
    found = regraft.inspect(*paths, stats=small)
    json.dumps(found.to_dict(), allow_nan=False, ensure_ascii=False).encode()
    for tensor in model.weights.values():
        tensor.numpy() if tensor.nbytes <= SMALL else next(tensor.chunks())
    dtypes = {tensor.dtype for tensor in model.weights.values()}
    fitting = [to for to in WRITERS if all(map(formats.writer(to).holds, dtypes))]
    if STRING in dtypes:  # npz refuses some strings of the fixtures
        fitting = [to for to in fitting if to != "npz"]
    if small and (options := formats.writer_names(GraphWriter) if found.graph else fitting):
        to = options[choice % len(options)]
        model.save(folder / f"converted{formats.writer(to).suffixes[0]}", to=to)


def use_recipe(paths, folder):
    options = {"output": folder / "converted.npz", "recipe": folder / "recipe.toml"}
    regraft.convert(*paths, **options, dry_run=True)
    regraft.convert(*paths, **options)


@refusing_os_errors()
def use_manifest(paths, folder):
    """As `batch` does, before it converts anything."""
    read_manifest(paths[0])


@dataclass(frozen=True)
class Seed:
    """`data` is the file that gets damaged. regraft is given `opened`, or else that file."""

    name: str
    data: bytes
    mutate: Callable
    beside: dict = field(default_factory=dict)
    opened: tuple = ()
    use: Callable = use_model

    def write(self, data, folder):
        for name, content in (self.beside | {self.name: data}).items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)

    def refusal(self, data):
        """Use the files with `data` in place of the good one. None if that worked. Other errors are faults."""
        with tempfile.TemporaryDirectory() as folder:
            self.write(data, folder)
            try:
                self.use([Path(folder, name) for name in self.opened or [self.name]], Path(folder))
            except RegraftError as error:
                if isinstance(error.__cause__, MemoryError | RecursionError):
                    raise error.__cause__ from None
                return str(error)
        return None


def _weights(mutate, *names):
    files = {path.name: path.read_bytes() for path in (TESTS / "weights" / "fixtures").glob("*.*")}
    kin = lambda name: {other: data for other, data in files.items() if other.startswith(name[:3])}  # noqa: E731
    return [Seed(name, files[name], mutate, kin(name) if ".ckpt" in name else {}) for name in names]


def _written(make):
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder))
        return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def _distributed():
    with zipfile.ZipFile(TESTS / "weights/fixtures/distributed.zip") as archive:
        files = {Path(info.filename).name: archive.read(info) for info in archive.infolist() if not info.is_dir()}
    mutators = {".metadata": mutating.opcodes, "__0_0.distcp": mutating.raw}
    return [Seed(name, files[name], mutate, files) for name, mutate in mutators.items()]


def _archives():
    def make(folder):
        dense(folder / "zoo/net.onnx")
        for kind in ("zip", "tar", "gztar"):
            shutil.make_archive(str(folder / "zoo"), kind, folder, "zoo")
        shutil.rmtree(folder / "zoo")

    return [Seed(name, data, mutating.raw) for name, data in _written(make).items()]


def _saved(save, *args, **options):
    save(file := io.BytesIO(), *args, **options)
    return file.getvalue()


def _caffe(name, mutate):
    with np.load(TESTS / "caffe" / "fixtures" / "answers.npz") as answers:
        for net, parts in NETS.items():
            files = {"net.prototxt": prototxt(*parts).encode(), "net.caffemodel": answers[f"{net}/weights"].tobytes()}
            yield Seed(name, files[name], mutate, files, tuple(files) if name == "net.prototxt" else ())


def _caffe_layers():
    """Each layer that reads only the net's inputs, alone."""
    for seed, (inputs, layers) in zip(_caffe("net.prototxt", mutating.text), NETS.values(), strict=True):
        for line in layers.splitlines():
            if (bottoms := re.findall(r'bottom: "(.*?)"', line)) and inputs.keys() >= set(bottoms):
                yield replace(seed, data=prototxt({name: inputs[name] for name in bottoms}, line).encode())


def _keras_configs():
    """Each model as a JSON beside its weights, so that damage reaches the config."""
    for name in keras.CASES:
        files = keras.files_of(name)
        if name.endswith(".h5"):
            with h5py.File(io.BytesIO(files["model.h5"])) as file:
                config, weights = file.attrs["model_config"], files["model.h5"]
        elif name.endswith(".keras"):
            with zipfile.ZipFile(io.BytesIO(files["model.keras"])) as archive:
                config, weights = archive.read("config.json"), archive.read("model.weights.h5")
        else:
            continue
        data = config.encode() if isinstance(config, str) else bytes(config)
        if len(data) < 12_000:
            yield Seed("net.json", data, mutating.json_tree, {"net.h5": weights}, ("net.json", "net.h5"))


def _darknet(name, mutate):
    for files in map(darknet.files, darknet.NETS):
        yield Seed(name, files[name], mutate, files, ("net.cfg", "net.weights"))


def _tensorflow(ending, mutate, largest=20_000):
    for archive in ("tf1.zip", "tf2.zip"):
        with zipfile.ZipFile(TESTS / "tensorflow" / "fixtures" / archive) as cases:
            files = {info.filename: cases.read(info) for info in cases.infolist() if not info.is_dir()}
        for name, data in files.items():
            if name.endswith(ending) and len(data) <= largest:
                stem = name.partition("/")[0] + "/model"
                yield Seed(name, data, mutate, {other: files[other] for other in files if other.startswith(stem)})


def _tensorflow_ops():
    answers = json.loads(lzma.decompress((TESTS / "tensorflow" / "ops" / "fixtures" / "answers.json.xz").read_bytes()))
    graphs = sorted((answer["graph"].encode() for answer in answers.values()), key=len)
    return [Seed("model.pbtxt", graph, mutating.text) for graph in graphs if len(graph) < 8000]


def _binary(seed):
    with tempfile.TemporaryDirectory() as folder:
        seed.write(seed.data, folder)
        return Seed("model.pb", as_binary(Path(folder, seed.name), "GraphDef"), mutating.message)


def _samediff():
    with np.load(TESTS / "samediff" / "fixtures" / "models.npz") as cases:
        files = [cases[name].tobytes() for name in cases if name.endswith("/model") and not name.startswith("frozen")]
    return [Seed("model.fb", data, mutating.words) for data in sorted(files, key=len) if len(data) < 20_000]


def _mxnet(name, mutate):
    files = mxnet_cases.stored_files()
    for folder in ("old_0_9", "old_0_11", "convolutions", "deformable", "ssd", "rnn_gluon"):
        pair = {own: files[f"{folder}/{own}"] for own in ("net-symbol.json", "net-0000.params")}
        yield Seed(name, pair[name], mutate, pair, tuple(pair))
    if name.endswith(".params"):
        yield Seed(name, files["weights/named.params"], mutate)


def _mxnet_ops():
    """Each operator that reads only inputs, alone. The symbol declares their shapes."""
    files = mxnet_cases.stored_files()
    for folder in mxnet_cases.NAMES:
        arrays = np.load(io.BytesIO(files[f"{folder}/inputs.npz"]))
        nodes = json.loads(files[f"{folder}/net-symbol.json"])["nodes"]
        for node in nodes:
            names = [nodes[entry[0]]["name"] for entry in node["inputs"]]
            if node["op"] != "null" and node.get("attrs") and set(names) <= set(arrays):
                fed = [{"op": "null", "name": x, "attrs": {"__shape__": str(arrays[x].shape)}} for x in names]
                alone = node | {"inputs": [[index, 0] for index in range(len(names))]}
                text = json.dumps({"nodes": [*fed, alone], "heads": [[len(names), 0]]}, indent=0)
                yield Seed("op-symbol.json", text.encode(), mutating.text)


def _tflite():
    models = sorted((tflite_answers.case(name).model for name in tflite_answers.NAMES), key=len)
    return [Seed("model.tflite", data, mutating.words) for data in models if len(data) < 10_000]


def _onnx():
    def make(folder):
        dense(folder / "dense.onnx", save_as_external_data=True, location="dense.data")
        for seed in _tensorflow("/model.pb", None, 6000):
            (folder / "model.pb").write_bytes(seed.data)
            if regraft.inspect(folder / "model.pb").graph.runnable:
                regraft.convert(folder / "model.pb", output=folder / f"{Path(seed.name).parent}.onnx")

    files = _written(make)
    beside = {"dense.data": files["dense.data"]}
    return [Seed(name, data, mutating.message, beside) for name, data in files.items() if name.endswith(".onnx")]


def _torch7(mutate, ascii):
    files = torch7.files().items()
    return [Seed(name, data, mutate) for name, data in files if name.endswith(".t7") and ("ascii" in name) == ascii]


def _shards():
    files = _written(lambda folder: write(folder / "model.safetensors", "safetensors", ARRAYS, shard_size=200))
    return [Seed(name, data, mutating.text, files) for name, data in files.items() if name.endswith(".json")]


def _checkpoint_state():
    beside = _weights(None, "v2.ckpt.index")[0].beside
    state = b'model_checkpoint_path: "v2.ckpt"\nall_model_checkpoint_paths: "/old/v2.ckpt"\n'
    return [Seed("checkpoint", state, mutating.text, beside)]


def _numpy():
    arrays = [np.asfortranarray(np.ones((2, 3), ">f4")), np.array(["a", "bc"]), np.array({"a": ARRAYS})]
    archives = [_saved(save, *arrays, **ARRAYS) for save in (np.savez, np.savez_compressed)]
    return [Seed("a.npy", _saved(np.save, array), mutating.npy) for array in arrays] + [
        Seed("a.npz", data, mutating.zipped) for data in archives
    ]


def _pickles():
    value = {"a": ARRAYS, np.int64(1): [np.float32(1), np.array([b"x", "y"], object)], (1, 2): np.ones((2, 2)).T}
    return [Seed("a.pkl", pickle.dumps(value, protocol), mutating.opcodes) for protocol in (2, 0, 4, 5)]


def _stylegan():
    def network(name, **components):
        kind = Call(Global("numpy", "dtype"), ("f4", False, True), state=(3, "<", None, None, None, -1, -1, 0))
        array = Call(Global("numpy.core.multiarray", "_reconstruct"), (), state=(1, (2,), kind, False, bytes(8)))
        state = {"name": name, "components": components, "variables": [("a/w", array)]}
        return Call(Global("dnnlib.tflib.network", "Network"), (), state=state)

    networks = network("G", mapping=network("G_mapping")), network("D")
    return [Seed("a.pkl", b"".join(pickled(networks, protocol=3)), mutating.opcodes)]


def _recipes():
    built_in = sorted((Path(regraft.__file__).parent / "recipe" / "builtin").glob("*.toml"))
    texts = [RECIPE.encode()] * 3 * len(built_in) + [path.read_bytes() for path in built_in]
    beside = {"a.npz": _saved(np.savez, **ARRAYS)}
    return [Seed("recipe.toml", text, mutating.text, beside, ("a.npz",), use_recipe) for text in texts]


TARGETS = {
    "caffe-text": lambda: _caffe("net.prototxt", mutating.text),
    "caffe-layers": _caffe_layers,
    "caffe-binary": lambda: _caffe("net.caffemodel", mutating.message),
    "darknet-cfg": lambda: _darknet("net.cfg", mutating.text),
    "darknet-weights": lambda: _darknet("net.weights", mutating.words),
    "checkpoint-v1": lambda: _weights(mutating.table, "v1-shards.ckpt-00000-of-00002"),
    "checkpoint-v2": lambda: _weights(mutating.table, "v2.ckpt.index", "objects.ckpt.index"),
    "checkpoint-state": _checkpoint_state,
    "safetensors": lambda: _weights(mutating.safetensors, "model.safetensors"),
    "shard-index": _shards,
    "numpy": _numpy,
    "pickle": _pickles,
    "pytorch-zip": lambda: _weights(mutating.zipped, "zip.pt", "module.pt", "wrapped.pt", "no-checksums.pt"),
    "pytorch-legacy": lambda: _weights(mutating.opcodes, "legacy.pt", "pickled.pt") + _weights(mutating.raw, "tar.pt"),
    "pytorch-distcp": _distributed,
    "flax": lambda: [Seed("a.msgpack", flax_bytes({"params": ARRAYS, "step": 3}), mutating.raw)],
    "archive": _archives,
    "stylegan": _stylegan,
    "hdf5": lambda: (
        _weights(mutating.raw, "keras2.h5", "keras3.weights.h5") + _weights(mutating.zipped, "keras3.keras")
    ),
    "mxnet-symbol": lambda: _mxnet("net-symbol.json", mutating.text),
    "mxnet-params": lambda: _mxnet("net-0000.params", mutating.raw),
    "mxnet-ops": _mxnet_ops,
    "keras": _keras_configs,
    "onnx": _onnx,
    "onnx-ops": lambda: [Seed("a.onnx", case(op, 0).model().SerializeToString(), mutating.message) for op in FAMILIES],
    "tf-graph": lambda: _tensorflow("/model.pb", mutating.message, 10_000),
    "tf-text": _tensorflow_ops,
    "tf-ops": lambda: map(_binary, _tensorflow_ops()[::3]),
    "tf-meta-graph": lambda: _tensorflow(".meta", mutating.message),
    "tf-saved-model": lambda: _tensorflow("saved_model.pb", mutating.message),
    "samediff": _samediff,
    "tflite": _tflite,
    "torch7": lambda: _torch7(mutating.raw, ascii=False),
    "torch7-ascii": lambda: _torch7(mutating.text, ascii=True),
    "recipe": _recipes,
    "manifest": lambda: [Seed("models.toml", MANIFEST.encode(), mutating.text, use=use_manifest)],
}
