"""match is right or says that it is unsure. fixtures/make_pairs.py says where the real pairs come from."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import regraft
from tests.recipes import differences, habits
from tests.recipes.sources import filled

PAIRS = Path(__file__).parent / "fixtures" / "pairs.zip"
# The layers of each port that names and shapes cannot settle. Model-labelled.
UNSETTLED = {
    "caffe-resnet": set(),
    "keras2-autoencoder": {"mu", "logvar", "expand"},
    "keras2-recurrent": set(),
    "keras2-resnet": set(),
    "keras2-unet": set(),
    "keras3-recurrent": set(),
    "keras3-transformer": set(),
    "keras3-unet": set(),
    "objects-resnet": set(),
    "objects-vgg": {"classifier.0"},
    "slim-mobilenet": set(),
    "tf1-lstm": {"rnn"},
}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    with zipfile.ZipFile(PAIRS) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def matched(saved, tmp_path):
    """Match, and then convert with the recipe. The target gets other values, and its names are sorted unless told."""

    def run(source, target, ordered=False):
        source = source if isinstance(source, Path) else saved("in.npz", dict(sorted(source.items())))
        like = saved(
            "like.npz", {name: np.full_like(target[name], 7) for name in (target if ordered else sorted(target))}
        )
        run.result = regraft.match(source, like=like, output=tmp_path / "port.toml")
        regraft.convert(source, recipe=tmp_path / "port.toml", like=like, output=tmp_path / "out.npz")
        run.text = (tmp_path / "port.toml").read_text(encoding="utf-8")
        got = np.load(tmp_path / "out.npz")
        return {
            name
            for name in target
            if name not in run.result.unmatched and not np.allclose(got[name], target[name], atol=1e-6)
        }

    return run


def arrays(path):
    return {name: np.asarray(tensor) for name, tensor in regraft.load(path).weights.items()}


def layers(names):
    return {name.rsplit(".", 1)[0] for name in names}


@pytest.mark.parametrize("ordered", [False, True], ids=["sorted", "ordered"])
@pytest.mark.parametrize("name", UNSETTLED)
def test_a_real_pair(pairs, matched, name, ordered):
    source = pairs / f"{name}.{'caffemodel' if name.startswith('caffe') else 'npz'}"
    assert matched(source, arrays(pairs / f"{name}.ported.pt"), ordered) == set()
    assert layers(matched.result.ambiguous) == UNSETTLED[name]
    assert all(name.endswith("num_batches_tracked") for name in matched.result.unmatched)
    assert all(f"AMBIGUOUS {layer}:" in matched.text for layer in UNSETTLED[name])


@pytest.mark.parametrize("name", [name for name in UNSETTLED if not name.startswith("caffe")])
def test_the_way_back_gives_the_source(pairs, matched, name):
    assert matched(pairs / f"{name}.ported.pt", arrays(pairs / f"{name}.npz")) == set()
    assert not [name for name in matched.result.unmatched if name.endswith(("kernel:0", "/0", "weights", "kernel"))]


@pytest.mark.parametrize("ordered", [False, True], ids=["sorted", "ordered"])
@pytest.mark.parametrize("name", habits.MODELS)
def test_a_habit_of_naming(matched, name, ordered):
    port = habits.Port()
    unsettled = habits.MODELS[name](port) or set()
    assert matched(port.source, port.target, ordered) <= set(matched.result.ambiguous)
    assert layers(matched.result.ambiguous) <= unsettled and not matched.result.unmatched


@pytest.mark.parametrize("name", differences.MODELS)
def test_what_only_running_could_settle_is_flagged_and_nothing_else(matched, name):
    port = habits.Port()
    unsettled = differences.MODELS[name](port)
    assert matched(port.source, port.target, ordered=True) <= set(matched.result.ambiguous)
    assert set(matched.result.ambiguous) == unsettled


def test_flaxs_transposed_convolution_is_mirrored_both_ways(matched):
    port = habits.Port()
    differences.flax_decoder(port)
    assert matched(port.source, port.target) == set() == matched(port.target, port.source)


def test_kernels_that_fit_with_channels_first_or_last_are_doubted(matched, saved, tmp_path):
    source = filled({"stem.weight": (8, 3, 3, 3), "fc.weight": (2, 8)})
    regraft.convert(saved("torch.npz", source), output=tmp_path / "torch.safetensors")
    matched(tmp_path / "torch.safetensors", source)
    assert matched.result.ambiguous == ["stem.weight"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """From fixtures/make_tied_and_normed.py and fixtures/make_keras_names.py."""
    folder = tmp_path_factory.mktemp("files")
    for name in ("tied_and_normed.zip", "keras_names.zip"):
        with zipfile.ZipFile(PAIRS.with_name(name)) as archive:
            archive.extractall(folder)
    return folder


def ported(source, like, folder):
    result = regraft.match(source, like=like, output=folder / "port.toml")
    regraft.convert(source, recipe=folder / "port.toml", like=like, output=folder / "ported.npz")
    return result, dict(np.load(folder / "ported.npz"))


@pytest.mark.parametrize("source", ["stored_once", "tied", "stored_twice"])
def test_every_name_of_a_tied_tensor_gets_the_table(files, source, tmp_path):
    result, got = ported(files / f"{source}.pt", files / "fresh_tied.pt", tmp_path)
    want = arrays(files / "tied.pt")
    assert not result.ambiguous and not result.unmatched
    assert all(np.array_equal(got[name], want[name]) for name in want)


def test_variables_of_a_layer_with_no_name(saved, tmp_path):
    source = filled({"/vars/0": (4,), "/vars/1": (4,)})
    _, got = ported(saved("in.npz", source), saved("like.npz", filled({"weight": (4,), "bias": (4,)})), tmp_path)
    assert np.array_equal(got["weight"], source["/vars/0"]) and np.array_equal(got["bias"], source["/vars/1"])


def test_an_untied_source_does_not_fit_a_tied_target(files, tmp_path):
    result, got = ported(files / "untied.pt", files / "fresh_tied.pt", tmp_path)
    assert {"tokens.weight", "head.weight"} <= set(result.ambiguous)
    assert np.array_equal(got["tokens.weight"], got["head.weight"])


@pytest.mark.parametrize(
    ("shapes", "target", "doubted"),
    [
        ({"encoder.weight": (3, 6), "encoder.bias": (3,)}, "transposed_tie", {"encoder.weight"}),
        ({"in_proj_weight": (12, 4), "pos.weight": (7, 4)}, "key_is_query", {"query.weight", "key.weight"}),
    ],
)
def test_a_tie_that_would_undo_a_ported_tensor_is_doubted(files, saved, tmp_path, shapes, target, doubted):
    result, _ = ported(saved("in.npz", filled(shapes)), files / f"{target}.pt", tmp_path)
    assert {pair.target for pair in result.pairs if pair.doubt} == doubted


def test_logits_are_taken_to_be_tied_where_the_file_cannot_show_it(files, matched):
    want = arrays(files / "tied.pt")
    assert matched(files / "stored_once.pt", {n: x for n, x in want.items() if "again" not in n}) == set()
    assert "head.weight" in matched.result.ambiguous and not matched.result.unmatched


@pytest.mark.parametrize("target", ["plain", "hooked", "parametrised"])
@pytest.mark.parametrize("source", ["hooked", "parametrised", "plain"])
def test_weight_norm_is_applied_or_undone(files, source, target, tmp_path):
    """PyTorch's own decomposition of a weight is the one with the weight as its direction."""
    result, got = ported(files / f"{source}.pt", files / f"{target}.pt", tmp_path)
    want = arrays(files / f"{target}{'_again' if source == 'plain' and target != 'plain' else ''}.pt")
    assert not result.ambiguous and not result.unmatched and not result.unused
    for name in want:
        np.testing.assert_allclose(got[name], want[name], 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("source", ["spectral", "pruned"])
def test_a_weight_that_is_changed_when_it_runs_is_doubted(files, source, tmp_path):
    result, _ = ported(files / f"{source}.pt", files / "plain.pt", tmp_path)
    assert result.ambiguous == ["mix.weight"] and not result.unmatched


@pytest.mark.parametrize("source", ["net.keras", "net.weights.h5", "config_only.keras"])
def test_the_names_of_keras_3s_layers_settle_what_their_classes_cannot(files, source, matched):
    want = dict(np.load(files / "named.npz"))
    assert matched(files / source, dict(reversed(want.items())), ordered=True) == set()
    assert not matched.result.ambiguous and not matched.result.unmatched


def dense(names, shape=(4, 4)):
    """A source of TensorFlow's dense layers, and its true port. `names` maps the one's to the other's."""
    source = filled({f"{name}/kernel": shape for name in names})
    return source, {f"{new}.weight": source[f"{old}/kernel"].T for old, new in names.items()}


BLOCKS = range(12)


@pytest.mark.parametrize(
    "names",
    [
        pytest.param({f"unit_{n + 1}/fc": f"blocks.{n}.fc" for n in BLOCKS}, id="ten-sorts-before-two"),
        pytest.param({"conv1": "conv0", "conv2": "conv1", "conv3": "conv2"}, id="the-same-names-shifted"),
        pytest.param({"dense": "fc1", "dense_1": "fc2", "dense_2": "fc3"}, id="keras-starts-with-no-number"),
        pytest.param(
            {
                f"{a}/layer_{n}/{b}/{c}": f"{x}.{n}.{y}.{z}"
                for n in range(3)
                for a, x, b, y in [
                    ("encoder", "enc", "self_attention", "self_attn"),
                    ("decoder", "dec", "self_attention", "self_attn"),
                    ("decoder", "dec", "encdec_attention", "cross_attn"),
                ]
                for c, z in [("query", "wq"), ("key", "wk"), ("value", "wv"), ("output", "wo")]
            }
            | {"position_projection": "pos"},
            id="synonyms",
        ),
    ],
)
def test_what_names_settle(matched, names):
    assert matched(*dense(names)) == set() and not matched.result.ambiguous


@pytest.mark.parametrize(
    "names",
    [
        pytest.param({"mood": "head_b", "topic": "head_a"}, id="two-heads"),
        pytest.param({"dense": "attn.k", "dense_1": "attn.v", "dense_2": "attn.q"}, id="made-in-another-order"),
        pytest.param({"dense": "fc1", "dense_1": "fc2", "dense_2": "fc"}, id="no-number-need-not-be-first"),
        pytest.param({f"layer_{n}/fc_{m}": f"fc{m}.{n}" for n in range(3) for m in (1, 2)}, id="nested-otherwise"),
    ],
)
@pytest.mark.parametrize("ordered", [False, True], ids=["sorted", "ordered"])
def test_what_names_cannot_settle_is_owned_up_to(matched, names, ordered):
    source, target = dense(names)
    assert matched(source, dict(reversed(target.items())), ordered) <= set(matched.result.ambiguous)


def test_more_layers_in_the_target(matched):
    source, target = dense({f"unit_{n + 1}": f"blocks.{n}" for n in range(3)})
    matched(source, target | filled({"blocks.3.weight": (4, 4)}))
    assert matched.result.unmatched == ["blocks.3.weight"] and len(matched.result.ambiguous) == 3


def test_a_square_tensor_of_no_convention_is_doubted(matched):
    source = filled({"mixer": (4, 4), "position_embeddings": (6, 6)})
    assert matched(source, {"mix.weight": source["mixer"].T, "pos.weight": source["position_embeddings"]}) <= {
        "mix.weight"
    }
    assert matched.result.ambiguous == ["mix.weight"]


def test_gpt2_stores_its_dense_layers_transposed_and_fused(matched):
    shapes = {"attn.c_attn": (4, 12), "attn.c_proj": (4, 4), "mlp.c_fc": (4, 16), "mlp.c_proj": (16, 4)}
    source = filled({f"h.0.{name}.weight": shape for name, shape in shapes.items()} | {"wte.weight": (9, 4)})
    source |= filled({"wpe.weight": (7, 4)})
    source |= filled({f"h.0.{name}.bias": shape[1:] for name, shape in shapes.items()})
    target = {"embed.weight": source["wte.weight"], "pos.weight": source["wpe.weight"]}
    for role in ("weight", "bias"):
        parts = np.split(source[f"h.0.attn.c_attn.{role}"].T, 3)
        target |= {f"att.{letter}.{role}": part for letter, part in zip("qkv", parts, strict=True)}
        others = {"att.out": "attn.c_proj", "ffn.up": "mlp.c_fc", "ffn.down": "mlp.c_proj"}
        target |= {f"{new}.{role}": source[f"h.0.{old}.{role}"].T for new, old in others.items()}
    assert matched(source, target) == set() and not matched.result.ambiguous and not matched.result.unmatched


def test_a_bias_with_no_place_is_a_doubt(matched):
    source, target = dense({"fc": "fc"})
    matched(source | filled({"fc/bias": (4,)}), target)
    assert (matched.result.ambiguous, matched.result.unused) == (["fc.weight"], ["fc/bias"])


def test_repeated_layers_are_one_rule(matched):
    matched(*dense({f"block{b}/unit_{u}/fc": f"layer{b}.{u - 1}.fc" for b in range(1, 9) for u in range(1, 30)}))
    assert matched.text.count("[[rule]]") == 1 and 'to = "layer{a}.{b - 1}.fc.weight"' in matched.text


def test_names_stay_text_in_the_recipe(matched):
    assert matched(*dense({'a"{b}*\n[[rule]]\\': "x\x7f{é}*", "c#'": "y\nversion = 2"})) <= set(
        matched.result.ambiguous
    )


def test_the_command(cli, pairs, tmp_path):
    command = [
        "match",
        pairs / "objects-vgg.npz",
        "--like",
        pairs / "objects-vgg.ported.pt",
        "-o",
        tmp_path / "port.toml",
    ]
    assert "classifier.0.weight <- " in cli(*command).stdout
    assert json.loads(cli(*command, "--json").stdout)["ambiguous"] == ["classifier.0.weight"]


def test_unrelated_models_get_no_recipe(cli, pairs, tmp_path):
    command = [
        "match",
        pairs / "keras2-recurrent.npz",
        "--like",
        pairs / "objects-vgg.ported.pt",
        "-o",
        tmp_path / "port.toml",
    ]
    assert "do not look like the same network" in cli(*command, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_kernels_of_no_convention_that_fit_both_ways_are_doubted(matched):
    source = filled({"mlp/first": (4, 6), "mlp/second": (6, 4)})
    matched(source, {"fc1.weight": source["mlp/first"].T, "fc2.weight": source["mlp/second"].T})
    assert sorted(matched.result.ambiguous) == ["fc1.weight", "fc2.weight"]


def test_other_blocks_show_which_layer_is_the_shortcut(matched):
    """As in Keras's ResNet-50, whose first shortcut has the shape of the block's last convolution."""
    source, target = {}, {}
    for stage, (before, width) in enumerate([(2, 2), (8, 3), (12, 4)]):
        for own, new, inputs in [(0, "side", before), (3, "conv3", width)]:
            source |= filled({f"conv{stage + 2}_block1_{own}_conv/kernel": (1, 1, inputs, 4 * width)})
            source[name := list(source)[-1]] += own
            target[f"layer{stage + 1}.0.{new}.weight"] = source[name].transpose(3, 2, 0, 1)
    assert matched(source, target) == set() and not matched.result.ambiguous


def test_a_flatten_as_wide_as_a_later_layer_is_still_found(matched):
    source = filled({"conv2d/kernel": (3, 3, 1, 4), "dense/kernel": (16, 5), "dense_1/kernel": (5, 16)})
    target = {
        "conv.weight": source["conv2d/kernel"].transpose(3, 2, 0, 1),
        "fc1.weight": source["dense/kernel"].reshape(2, 2, 4, 5).transpose(3, 2, 0, 1).reshape(5, 16),
        "fc2.weight": source["dense_1/kernel"].T,
    }
    assert matched(source, target) == set() and "fc1.weight" in matched.result.ambiguous


def test_shapes_settle_nothing_between_models_that_differ_much(matched):
    source = filled({f"a{n}/kernel": (n + 2, 20) for n in range(8)})
    matched(source, filled({f"b{n}.weight": (20, n + 5) for n in range(8)}))
    assert (len(matched.result.ambiguous), len(matched.result.unmatched)) == (5, 3)


def test_a_kernel_and_a_norm_may_share_a_scope(matched):
    roles = {
        "beta": "bn.bias",
        "gamma": "bn.weight",
        "moving_mean": "bn.running_mean",
        "moving_variance": "bn.running_var",
    }
    source = filled({f"conv1/{role}": (4,) for role in roles} | {"conv1/weights": (3, 3, 2, 4)})
    target = {name: source[f"conv1/{role}"] for role, name in roles.items()}
    assert matched(source, target | {"conv.weight": source["conv1/weights"].transpose(3, 2, 0, 1)}) == set()
    assert not matched.result.unmatched
