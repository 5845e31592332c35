"""`port` with real PyTorch. Each file that it writes is judged by running the source and a new target."""

import json
import re
from pathlib import Path

import pytest

from tools import oracles

pytestmark = pytest.mark.conformance

HERE = Path(__file__).parent
CLOSE = 1e-5

# Each pair of `twins.py`, with the steps that its recipe must have.
TWINS = {
    "split": "slice",
    "join": "concat",
    "split_by_head": "rearrange slice",
    "join_by_head": "rearrange concat",
    "split_by_group": "rearrange slice",
    "join_by_group": "only concat",
    "groups_to_thirds": "reorder",
    "join_with_no_key_bias": "only concat",
    "a_layer_for_each_head": "slice",
    "cross_attention": "concat",
    "rotary_pairs_to_halves": "rearrange",
    "rotary_halves_to_complex": "only concat",
    "rotary_in_part": "only concat",
    "rotary_after_a_norm": "rearrange",
    "exchanged_halves": "reorder",
    "joined_the_other_way_round": "reorder",
    "towers_that_only_the_join_tells_apart": "",
    "outputs_of_one_shape": "",
    "axes_in_any_order": "transpose rearrange",
    "a_true_convolution": "flip",
    "a_transposed_convolution_as_a_plain_one": "flip transpose",
    "patches_by_a_dense_layer": "rearrange",
    "flatten_order": "rearrange",
    "from_offsets_from_one": "add",
    "to_offsets_from_one": "add",
    "a_norm_that_is_spelt_out": "",
    "a_norm_that_is_multiplied_out": "",
    "an_input_that_fits_in_two_layouts": "",
    "from_weight_norm": "weight_norm",
    "to_weight_norm": "magnitude",
    "the_same_function_of_a_weight": "",
    "a_bias_before_a_batch_norm": "compute",
    "a_batch_norm_that_was_folded": "add",
    "batch_norms_to_fold": "compute",
    "batch_norms_to_fold_and_join": "only concat",
    "a_frozen_batch_norm": "compute",
    "to_a_padded_vocabulary": "pad",
    "to_padded_logits": "pad",
    "from_a_padded_vocabulary": "slice",
    "from_tied_weights": "",
    "gates_to_two_biases": "reorder add",
    "gates_to_one_bias": "reorder sum add",
    "gates_to_a_cell": "reorder add",
    "gates_of_a_gru": "reorder",
    "a_plain_cell": "transpose",
    "hard_gates_with_peepholes_and_a_clip": "reorder concat",
    "a_gru_that_resets_before_its_product": "slice concat",
    "two_directions": "",
    "a_constant_before_a_weight_of_its_shape": "",
    "a_bias_that_is_added_to_a_mask": "",
    "routed_experts": "",
    "into_another_precision": "cast",
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    results = json.loads(oracles.run("torch", HERE / "real_ports.py", cwd=tmp_path_factory.mktemp("ports")))

    def get(name):
        found = results[name]
        assert "crash" not in found, found["crash"]
        assert found.get("loaded", True) and found.get("repeatable", True)
        assert found.get("truth", found.get("agrees")) == found.get("agrees")
        return found

    return get


def steps_of(port):
    return {step for tensor in port["tensors"] for step in tensor["steps"]}


@pytest.mark.parametrize("name", TWINS)
def test_twins(result, name):
    port = result(name)
    assert port["agrees"] and port["error"] < CLOSE
    assert not port["unreached"] + port["unfilled"] + port["unused"]
    assert steps_of(port) >= set(TWINS[name].split()) and bool(steps_of(port)) == bool(TWINS[name])


@pytest.mark.parametrize(
    ("name", "place", "kinds"),
    [
        ("no_mask", "blocks.0", ["attention", "attention"]),
        ("misplaced_stride", "0", ["stride", "stride"]),
        ("a_mistake_in_3d", "body.4", ["activation"]),
        ("two_mistakes", "1", ["epsilon", "activation"]),
        ("wrong_activation_before_a_flatten", "Tanh after conv", ["activation"]),
        ("a_gate_with_no_activation", "blocks.0", ["activation"]),
    ],
)
def test_a_mistake_is_placed_and_the_weights_are_right_once_it_is_mended(result, name, place, kinds):
    port = result(name)
    assert not port["agrees"] and port["error"] < CLOSE
    assert port["first"]["port_layer"] == place
    assert [fault["cause"]["kind"] for fault in port["faults"]] == kinds


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("a_head_for_training", {"extra": "aux"}),
        ("an_expert_that_is_never_chosen", {f"blocks.{n}.experts.2": f"blocks.{n}.experts.2" for n in (0, 1)}),
    ],
)
def test_what_no_input_reaches_is_guessed_and_not_proved(result, name, layers):
    port = result(name)
    want = {f"{ours}.{end}": [f"{theirs}.{end}"] for ours, theirs in layers.items() for end in ("weight", "bias")}
    assert not port["agrees"] and not port["faults"] and port["unreached"] == list(want)
    assert {tensor["target"]: tensor["sources"] for tensor in port["tensors"] if tensor["guessed"]} == want
    assert port["summary"].startswith("not proved") and "no input reached it" in port["text"]


@pytest.mark.parametrize(
    ("name", "agrees", "shares", "note"),
    [
        ("inflated", True, [0.333] * 3, "spread evenly"),
        ("inflated_with_padding", True, [0, 1, 0], "body.0 pads time with zeros"),
        ("averaged_with_padding", False, [0.333] * 3, "body.0 pads time with zeros"),
    ],
)
def test_2d_into_3d(result, name, agrees, shares, note):
    port = result(name)
    assert (port["agrees"], port["error"] < CLOSE, port["shares"]) == (agrees, agrees, shares)
    assert any(note in each for each in port["notes"])


def test_a_table_of_another_size_is_told(result):
    assert any("padded with zeros" in note for note in result("to_a_padded_vocabulary")["notes"])
    assert any("the rest is left out" in note for note in result("from_a_padded_vocabulary")["notes"])


def test_a_fold_is_told(result):
    assert (
        "the target has no BatchNorm after 0, 3, 6, so the source's was folded in"
        in result("batch_norms_to_fold")["notes"]
    )


def test_a_misplaced_batch_norm_is_not_folded(result):
    port = result("a_norm_after_the_activation")
    assert not port["agrees"] and port["error"] < CLOSE and "compute" not in steps_of(port)


def test_caffe_s_batch_norm_with_its_scale(result):
    port = result("caffe_batch_norm_and_scale")
    assert port["agrees"] and port["error"] < CLOSE and not port["unused"]
    assert steps_of(port) == {"ratio"}


def test_the_weights_inside_a_loop_are_followed(result):
    port = result("a_tensorflow_loop")
    assert port["agrees"] and port["error"] < CLOSE
    assert steps_of(port) >= {"slice", "transpose", "reorder", "add"}


def test_the_weights_inside_a_branch_are_followed(result):
    port = result("a_tensorflow_branch")
    assert port["agrees"] and port["error"] < CLOSE and not port["unused"]


def test_the_guide(result):
    """Its programs run, its changes apply, and each line of output that it shows is printed."""
    commands = result("guide")["commands"]
    assert [command["status"] for command in commands] == [1, 0, 0]
    for command in commands:
        assert all(line in command["printed"] for line in command["shown"].splitlines()), command["printed"]


def test_a_recipe_from_two_layers_names_no_block(result):
    """The guide applies it to 32, and verifies them."""
    recipe = result("guide")["text"]
    assert not re.search(r"(blocks|h)\.\d", recipe) and len(recipe.splitlines()) < 60


@pytest.mark.parametrize(
    ("case", "said"),
    [
        ("itself", "shares parameters with the source"),
        ("function", "must be a torch.nn.Module"),
        ("no weights", "has no weights"),
        ("another network", "do not look like the same network"),
        ("does not run", "its forward failed"),
        ("constant", "the input is constant"),
        ("not 3-D", "--inflate and --frames are for"),
    ],
)
def test_a_refusal_writes_nothing(result, case, said):
    assert said in result("refusals")[case]
