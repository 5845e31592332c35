"""No false alarm, no agreement without evidence, and no made-up cause."""

import json

import numpy as np
import pytest
from PIL import Image

import regraft
from tests.models import save_onnx
from tests.verify.networks import chaotic, convolution, normal, two_layers


def test_outputs_that_drift_far_apart_do_not_agree(cli, a, b):
    said = cli("verify", chaotic(a, 60), "--against", chaotic(b, 60, shuffled=True), status=2).stderr
    assert "each layer agrees, but the output x60 drifts apart" in said


def test_rounding_that_grows_past_the_tolerance_is_no_fault(a, b):
    verdict = regraft.verify(chaotic(a, 20), against=chaotic(b, 20, shuffled=True))
    assert verdict.outputs[0].error > verdict.tolerance
    assert verdict.agrees
    assert "amplifies rounding" in verdict.notes[0]


def test_a_fault_is_found_where_rounding_has_taken_over(a, b):
    verdict = regraft.verify(chaotic(a, 60), against=chaotic(b, 60, shuffled=True, transposed=55))
    assert (verdict.first.source, verdict.cause.kind) == ("h55", "kernel-transposed")


def test_a_batch_norm_that_does_almost_nothing_may_be_folded(a, b):
    ones, zeros = np.ones(32, np.float32), np.zeros(32, np.float32)
    two_layers(a, "n = BatchNormalization(h, one, zero, zero, one) a = Relu(n)", one=ones, zero=zeros)
    factor = np.float32((1 + 1e-5) ** -0.5)
    two_layers(b, w=normal(12, 32, scale=0.3) * factor, b=normal(32, seed=1) * factor)
    assert regraft.verify(a, against=b).agrees


def test_half_precision_gets_its_own_tolerance(a, b):
    verdict = regraft.verify(
        two_layers(a), against=two_layers(b, "s = Cast<to = 10>(h) t = Cast<to = 1>(s) a = Relu(t)")
    )
    assert (verdict.agrees, verdict.tolerance) == (True, 1e-2)


def test_a_bound_that_plain_noise_never_reaches_is_checked(a, b):
    two_layers(a, "a = Clip(h, low, high)", low=np.float32(0), high=np.float32(6))
    verdict = regraft.verify(a, against=two_layers(b))
    assert "ReLU in the port and ReLU6 in the source" in verdict.cause.finding
    assert "loud" in verdict.input


@pytest.mark.parametrize(
    ("options", "words"),
    [
        pytest.param({"end": "y = Softmax(z)", "c": np.arange(8, dtype=np.float32) * 100}, "saturated", id="softmax"),
        pytest.param({"b": np.full(32, -1e3, np.float32)}, "stays the same", id="dead-layer"),
        pytest.param({"end": "y = Sub(z, z)"}, "every value is 0", id="zeros"),
        pytest.param({"b": np.full(32, np.nan, np.float32), "middle": "a = Tanh(h)"}, "NaN, first at h", id="nan"),
    ],
)
def test_outputs_that_prove_nothing_are_refused(cli, a, options, words):
    assert words in cli("verify", two_layers(a, **options), "--against", a, status=2).stderr


@pytest.mark.parametrize(("value", "words"), [(0, "input is constant"), (np.nan, "holds NaN")])
def test_inputs_that_prove_nothing_are_refused(a, value, words):
    with pytest.raises(regraft.RegraftError, match=words):
        regraft.verify(two_layers(a), against=a, input=np.full((1, 12), value, np.float32))


def test_a_fault_behind_a_saturated_output_is_still_found(a, b):
    options = {"end": "y = Softmax(z)", "c": np.arange(8, dtype=np.float32) * 100}
    verdict = regraft.verify(two_layers(a, **options), against=two_layers(b, "a = Tanh(h)", **options))
    assert (verdict.first.source, verdict.cause.kind) == ("a", "activation")


def test_a_class_number_counts_only_with_its_scores(a, b):
    options = {"end": "y = ArgMax<axis = 1>(z)", "outputs": "int64[1, 1] y"}
    assert regraft.verify(two_layers(a, **options), against=a).agrees
    with pytest.raises(regraft.RegraftError, match="too few"):
        x = normal(1, 12)
        regraft.verify(a, against={"input": x, "y": regraft.load(a).run({"x": x})["y"]})


def test_unrelated_models_get_no_cause(cli, a, b):
    two_layers(b, w=normal(12, 32, seed=7), b=normal(32, seed=8), v=normal(32, 8, seed=9), c=normal(8, seed=10))
    assert "nothing in common" in cli("verify", two_layers(a), "--against", b, status=2).stderr


def test_inputs_that_do_not_fit(cli, a, b):
    said = cli("verify", two_layers(a), "--against", convolution(b), status=2).stderr
    assert "cannot be reconciled" in said and "(1, 12)" in said and "(1, 3, 12, 12)" in said


def test_a_port_that_stops_early_needs_fetch(cli, a, b):
    two_layers(b, outputs="float[1, 32] a")
    assert "--fetch a" in cli("verify", two_layers(a), "--against", b, status=2).stderr
    cli("verify", a, "--against", b, "--fetch", "a")


def test_one_output_of_two_is_not_enough(cli, a, b):
    two_layers(a, end="y = Identity(z) more = Tanh(a)", outputs="float[1, 8] y, float[1, 32] more")
    assert "could not be paired" in cli("verify", a, "--against", two_layers(b), status=2).stderr
    assert "not checked: more" in cli("verify", b, "--against", a).stderr


def test_weights_are_no_port(cli, a, tmp_path):
    np.savez(tmp_path / "weights.npz", w=normal(3, 5))
    assert (
        "must hold activations" in cli("verify", two_layers(a), "--against", tmp_path / "weights.npz", status=2).stderr
    )


def test_an_output_in_another_order_differs(a, b):
    verdict = regraft.verify(convolution(a), against=convolution(b, "y = Transpose<perm = [0, 1, 3, 2]>(h)"))
    assert verdict.cause.kind == "flatten-order"
    assert "the values are the same, in another order" in verdict.first.where


def test_an_extra_softmax(a, b):
    verdict = regraft.verify(two_layers(a), against=two_layers(b, end="y = Softmax(z)"))
    assert (verdict.cause.kind, verdict.cause.only) == ("activation", True)
    assert "applies softmax" in verdict.cause.finding


def test_a_mask_hides_no_fault(a, b):
    mask = np.where(np.arange(32) % 2, -1e9, 0).astype(np.float32)
    for path, factor in ((a, 0.25), (b, 1)):
        two_layers(path, "s = Mul(h, factor) m = Add(s, mask) a = Softmax(m)", mask=mask, factor=np.float32(factor))
    verdict = regraft.verify(a, against=b)
    assert (verdict.first.source, verdict.cause.kind) == ("s", "scale")


BORDER = np.pad(np.zeros((10, 10), np.float32), 1, constant_values=1) * normal(6, 12, 12)
CHANNEL = (np.arange(6) == 4).reshape(6, 1, 1) * normal(6, 12, 12)


@pytest.mark.parametrize(
    ("error", "where"),
    [
        (BORDER, "only at the borders, 1 deep"),
        (CHANNEL, "only in 1 of 6 channels (4)"),
        (normal(6, 12, 12), "everywhere"),
        (normal(6, 1, 1), "everywhere; the port is off by a constant for each channel"),
    ],
    ids=["borders", "channel", "everywhere", "offset"],
)
def test_without_a_cause_it_says_where(a, b, error, where):
    convolution(a, "s = Add(h, extra) y = Abs(s)", extra=normal(6, 12, 12, seed=5))
    convolution(b, "s = Add(h, extra) y = Abs(s)", extra=normal(6, 12, 12, seed=5) + error)
    verdict = regraft.verify(a, against=b)
    assert (verdict.first.source, verdict.cause.kind, verdict.first.where) == ("s", "unknown", where)


def test_inputs_of_one_shape_find_their_places(a, b):
    save_onnx(a, "net (float[2, 9] p, float[2, 9] q) => (float[2, 9] y) { t = Tanh(p) y = Sub(t, q) }")
    save_onnx(b, "net (float[2, 9] u, float[2, 9] v) => (float[2, 9] y) { t = Tanh(v) y = Sub(t, u) }")
    verdict = regraft.verify(a, against=b)
    assert verdict.agrees and "p is the port's v" in verdict.input


def test_open_sizes(a, b):
    convolution(a, shape="N, 3, H, W")
    assert regraft.verify(a, against=convolution(b)).layers[0].shape == (1, 3, 12, 12)
    assert "(1, 3, 64, 64)" in regraft.verify(a, against=a).notes[0]


def test_a_folder_of_images(cli, a, b, tmp_path):
    (tmp_path / "my images").mkdir()
    for seed in range(2):
        pixels = np.random.default_rng(seed).integers(0, 256, (20, 20, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "my images" / f"{seed}.png")
    given = "--input", tmp_path / "my images", "--scale", "1/255", "--bgr", "--json"
    assert "2 inputs" in json.loads(cli("verify", convolution(a), "--against", a, *given).stdout)["input"]
    convolution(b, first=normal(6, 3, 3, 3)[:, ::-1])
    report = json.loads(cli("verify", a, "--against", b, *given, status=1).stdout)
    assert (report["agrees"], report["first"]["source"], report["cause"]["kind"]) == (False, "a", "channel-order")


def test_a_random_source_cannot_be_judged(cli, a):
    two_layers(a, "r = RandomNormalLike(h) a = Add(h, r)")
    assert "the source is random" in cli("verify", a, "--against", a, status=2).stderr


def test_one_probability_is_enough(a, b):
    options = {"outputs": "float[1, 1] y", "v": normal(32, 1, scale=0.2), "c": normal(1)}
    assert regraft.verify(two_layers(a, end="p = Sigmoid(z) y = Identity(p)", **options), against=a).agrees
    assert regraft.verify(a, against=two_layers(b, **options)).cause.kind == "activation"


def test_a_sparse_dump_owns_up_to_what_it_hides(a, b):
    x = normal(1, 12)
    port = regraft.load(two_layers(b, w=normal(12, 32, scale=0.3) + normal(12, 32, seed=4, scale=0.05)))
    verdict = regraft.verify(two_layers(a), against={"input": x[0], "out": port.run({"x": x})["y"][0]})
    assert verdict.cause.kind == "unknown"
    assert "the fault may be earlier: the port hides 1 layer before this one" in verdict.notes


def test_an_activation_that_changes_almost_nothing_is_not_missing(a):
    shift = np.full(4000, 20, np.float32)
    shift[1] = -1e-3
    text = "net (float[1, 4000] x) => (float[1, 4000] y) { m = Mul(x, keep) s = Add(m, shift) r = Relu(s) y = Sqrt(r) }"
    assert regraft.verify(save_onnx(a, text, {"shift": shift, "keep": np.float32(shift > 0)}), against=a).agrees


def test_what_is_picked_from_a_wrong_tensor_does_not_cover_it(a, b):
    end = "s = Greater(z, high) kept = Where(s, z, c) y = Add(kept, z)"
    two_layers(b, "a = Tanh(h)", end, high=np.float32(99))
    verdict = regraft.verify(two_layers(a, end=end, high=np.float32(99)), against=b)
    assert (verdict.first.source, verdict.cause.kind) == ("a", "activation")


def test_empty_tensors_get_no_experiments(a, b):
    end = "kept = Compress<axis = 0>(a, none) more = Relu(kept) y = Identity(z)"
    options = {"end": end, "outputs": "float[1, 8] y, float[N, 32] more", "none": np.zeros(1, bool)}
    two_layers(b, "a = Sin(h)", **options)
    assert regraft.verify(two_layers(a, **options), against=b).first.source == "a"


def test_fetch_stops_both_sides(a, b):
    options = {"end": "y = Softmax(z)", "c": np.arange(8, dtype=np.float32) * 100}
    assert regraft.verify(two_layers(a, **options), against=a, fetch="z").agrees
    assert regraft.verify(a, against=two_layers(b, "a = Tanh(h)", **options), fetch="h").agrees
    assert regraft.verify(a, against=b, fetch="z").cause.kind == "activation"


def test_a_port_that_goes_on_needs_fetch(cli, a, b):
    two_layers(a, outputs="float[1, 32] a")
    assert "--fetch a" in cli("verify", a, "--against", two_layers(b), status=2).stderr
    cli("verify", a, "--against", b, "--fetch", "a")


def test_a_last_step_of_no_known_kind_is_a_difference(a, b):
    verdict = regraft.verify(two_layers(a), against=two_layers(b, end="y = Sin(z)"))
    assert (verdict.first.port, verdict.cause.kind) == ("y", "unknown")


def test_a_fault_behind_a_saturated_layer_is_still_found(a, b):
    bias = np.where(np.arange(32) % 2, 50, -50).astype(np.float32)
    two_layers(a, "r = LeakyRelu<alpha = 0.5>(h) a = Tanh(r)", b=bias)
    verdict = regraft.verify(a, against=two_layers(b, "r = LeakyRelu<alpha = 0.3>(h) a = Tanh(r)", b=bias))
    assert (verdict.first.source, verdict.cause.kind) == ("r", "activation")


def test_a_saturated_layer_raises_no_alarm_after_it(a):
    bounds = {"low": np.float32(0), "high": np.float32(6), "w": normal(12, 32, scale=3)}
    two_layers(a, "a = Clip(h, low, high)", "r = Relu(z) y = Gemm(r, last)", last=normal(8, 8), **bounds)
    assert all(regraft.verify(a, against=a, seed=seed).agrees for seed in range(3))
    assert regraft.verify(a, against=a, fetch="r").agrees


def test_a_port_for_one_sample_gets_each_row_of_a_batch(a, b):
    batch = normal(3, 3, 12, 12)
    batch[:2] /= 1000
    convolution(a, shape="N, 3, 12, 12")
    assert regraft.verify(a, against=convolution(b), input=batch).input.startswith("3 inputs")
    verdict = regraft.verify(a, against=convolution(b, "y = Min(h, cap)", cap=np.float32(6)), input=batch)
    assert (verdict.agrees, verdict.input) == (False, "row 2 of the given input")


def test_an_input_in_the_ports_layout(a):
    with pytest.raises(regraft.RegraftError, match="axes are in another order"):
        regraft.verify(convolution(a), against=a, input=normal(1, 12, 12, 3))


def test_a_dumped_layer_that_resembles_nothing_is_still_the_first(a, b):
    x, shared = normal(1, 3, 12, 12), {"end": "y = Add(h, extra)", "extra": normal(6, 12, 12, scale=50)}
    tensors = regraft.run(convolution(b, second=normal(6, 6, 3, 3, seed=9), **shared), input=x, all=True).outputs
    verdict = regraft.verify(convolution(a, **shared), against={"input": x, **tensors})
    assert (verdict.first.source, verdict.first.port, verdict.notes) == ("h", "h", [])
    verdict = regraft.verify(a, against=tensors, input=normal(1, 3, 12, 12, seed=1))
    assert "from this very input" in verdict.notes[-1]


def test_errors_that_lie_at_the_edge_by_chance_are_no_border(a, b):
    spots = np.zeros((6, 12, 12), np.float32)
    spots[:, 0, 3] = spots[:, 5, 11] = 9
    convolution(a, "y = Add(h, extra)", extra=normal(6, 12, 12))
    convolution(b, "y = Add(h, extra)", extra=normal(6, 12, 12) + spots)
    assert regraft.verify(a, against=b).first.where.startswith("scattered")
