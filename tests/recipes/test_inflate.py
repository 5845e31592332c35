import numpy as np
import pytest

import regraft
from tests.recipes.sources import filled

TORCH = filled(
    {
        "stem.weight": (8, 3, 7, 7),
        "stem.bias": (8,),
        "a.weight": (4, 8, 3, 3),
        "b.weight": (4, 4, 1, 1),
        "fc.weight": (2, 4),
    }
)


@pytest.fixture
def inflated(saved, tmp_path):
    def run(arrays, like=None, **options):
        regraft.inflate(
            saved("in.npz", arrays), output=tmp_path / "out.npz", like=like and saved("like.npz", like), **options
        )
        return dict(np.load(tmp_path / "out.npz"))

    return run


@pytest.mark.parametrize(
    ("name", "shape", "layout", "axis"),
    [
        pytest.param("w", (7, 7, 3, 8), None, 0, id="tensorflow-by-shape"),
        pytest.param("w", (8, 3, 7, 7), None, 2, id="pytorch-by-shape"),
        pytest.param("conv/kernel:0", (3, 3, 3, 3), None, 0, id="tensorflow-by-name"),
        pytest.param("conv.weight", (3, 3, 3, 3), None, 2, id="pytorch-by-name"),
        pytest.param("w", (3, 3, 3, 3), "caffe", 2, id="told"),
    ],
)
def test_the_axis_of_time(inflated, name, shape, layout, axis):
    arrays = filled({name: shape})
    depth = shape[axis]
    want = np.stack([arrays[name] / np.float32(depth)] * depth, axis)
    np.testing.assert_array_equal(inflated(arrays, layout=layout)[name], want, strict=True)


@pytest.mark.parametrize("shapes", [{"w": (3, 3, 3, 3)}, {"conv.weight": (7, 7, 3, 8)}])
def test_it_asks_for_a_layout_that_it_cannot_tell(inflated, shapes):
    with pytest.raises(regraft.RegraftError, match="add --layout tensorflow"):
        inflated(filled(shapes))


@pytest.mark.parametrize(
    ("depth", "want"),
    [(None, [7, 3, 1]), (2, [2, 2, 2]), (["1x1=1", "3", "stem*=5"], [5, 3, 1]), ({"7x7": 5}, [5, 3, 1])],
)
def test_depths(inflated, depth, want):
    got = inflated(TORCH, depth=depth)
    assert [got[f"{name}.weight"].shape[2] for name in ("stem", "a", "b")] == want
    np.testing.assert_array_equal(got["fc.weight"], TORCH["fc.weight"])


def test_center(inflated):
    got = inflated(TORCH, mode="center")["a.weight"]
    assert not got[:, :, [0, 2]].any() and (got[:, :, 1] == TORCH["a.weight"]).all()


def test_a_target_gives_the_depths_and_may_keep_its_head(inflated):
    shapes = {
        "stem.weight": (8, 3, 5, 7, 7),
        "stem.bias": (1, 8, 1, 1, 1),
        "a.weight": (4, 8, 1, 3, 3),
        "b.weight": (4, 4, 3, 1, 1),
    }
    like = filled(shapes | {"fc.weight": (9, 4)})
    with pytest.raises(regraft.RegraftError, match=r"fc\.weight does not fit"):
        inflated(TORCH, like)
    got = inflated(TORCH, like, drop="fc.*")
    assert all(got[name].shape == like[name].shape for name in like) and (got["fc.weight"] == like["fc.weight"]).all()
    np.testing.assert_allclose(got["stem.weight"].sum(2), TORCH["stem.weight"], atol=1e-6)


def test_only_kernels_are_inflated(inflated):
    got = inflated(filled({"c/weights": (3, 3, 2, 4), "c/weights/Momentum": (3, 3, 2, 4), "c/gamma": (1, 1, 1, 4)}))
    assert {name: value.shape for name, value in got.items()} == {"c/weights": (3, 3, 3, 2, 4), "c/gamma": (1, 1, 1, 4)}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--depth", "0"], "from 1 to 1024"),
        (["--depth", "three"], "write it as 3"),
        (["--depth", "5x5=3"], "sizes are 1x1, 3x3, 7x7"),
        (["--keep", "fc*"], "no 2-D kernel"),
        (["--to", "onnx"], "writes weights"),
    ],
)
def test_a_refusal(cli, saved, tmp_path, flags, words):
    assert words in cli("inflate", saved("in.npz", TORCH), "-o", tmp_path / "out.npz", *flags, status=2).stderr
    assert not (tmp_path / "out.npz").exists()


def test_it_takes_the_flags_of_writing(saved, tmp_path):
    path = tmp_path / "out.safetensors"
    done = regraft.inflate(saved("in.npz", TORCH), output=path, rename="*=net.*", shard_size="2KB", verify=True)
    assert len(done.files) > 2 and len(done.notes) == 1
    assert regraft.load(path).weights["net.a.weight"].shape == (4, 8, 3, 3, 3)
