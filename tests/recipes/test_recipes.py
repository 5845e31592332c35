"""The recipe language: names, the account, fresh values, targets, and mistakes."""

import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import regraft
from regraft.core.tensor import Tensor
from tests.recipes.sources import filled

ONE = np.float32([1])
RESNET = filled({"block1/unit_10/conv2/weights": (3, 3, 8, 16), "logits/weights": (4, 4), "global_step": ()})
RESNET["logits/weights/Momentum"] = RESNET["logits/weights"] * 2
RECIPE = """
drop = ["global_step", "**/Momentum"]

[[rule]]
from = "block{b}/unit_{u}/conv{n}/weights"
to = "layer{b}.{u-1}.conv{n}.weight"
transpose = [3, 2, 0, 1]  # HWIO to OIHW

[[rule]]
from = "logits/weights"
to = "fc.weight"
transpose = [1, 0]
"""
TARGET = filled({"fc.weight": (4, 4), "layer1.9.conv2.weight": (16, 8, 3, 3)})


def rule(source, target, more=""):
    return f"[[rule]]\nfrom = '{source}'\nto = '{target}'\n{more}\n"


@pytest.mark.parametrize("text", [RECIPE, "version = 1" + RECIPE, "\ufeff" + RECIPE.replace("\n", "\r\n")])
def test_a_port(port, text):
    got = port(RESNET, text, like=TARGET)
    assert list(got) == list(TARGET)
    np.testing.assert_array_equal(got["fc.weight"], RESNET["logits/weights"].T)
    assert got["layer1.9.conv2.weight"][5, 7, 1, 2] == RESNET["block1/unit_10/conv2/weights"][1, 2, 7, 5]
    account = port.result.account
    assert (account.copied, account.transformed, account.dropped) == (0, 2, ("global_step", "logits/weights/Momentum"))


@pytest.mark.parametrize(
    ("name", "pattern", "template", "want"),
    [
        ("a/007/w", "a/{n}/w", "{n}.{n + 1}.{n - 5:02}", "007.8.02"),
        ("16x16/w", "{r:int}x{r}/w", "{2 * (log2(r) - 3)}", "2"),
        ("a/b/c/kernel", "{path:*}/kernel", '{replace(path, "/", ".")}.weight', "a.b.c.weight"),
        ("conv12", "{x}{n:int}", "{x}.{n}", "conv.12"),
        ("module.a.b", "module.*", "*", "a.b"),
        ("w", "**/w", "new/**/w", "new/w"),
        ("bn/gamma", "bn/{p:gamma=weight|beta=bias}", "bn.{p}", "bn.weight"),
        ("n3", "n{i:int}", '{"odd" if i % 2 == 1 else "even"}{i // 2}', "odd1"),
        ("n01", "n{i}", '{"same" if i == 1 and i in (1, 2) and i != "1" else "other"}', "same"),
        ("a{b}*", "a{{b}}{*}", "{{{*}}}", "{*}"),
        ("a+[0]", "a+[0]", "b{source[0]}", "b1"),
    ],
)
def test_names(port, name, pattern, template, want):
    assert list(port({name: ONE}, rule(pattern, template))) == [want]


@pytest.mark.parametrize("name", ["a/x/y/w", "a/x.y/w", "a//w", "a/x/w2", "za/x/w"])
def test_a_capture_stays_in_one_part_of_a_whole_name(refusal, name):
    assert "rule 1: a/{n}/w matches no tensor" in refusal({name: ONE}, rule("a/{n}/w", "{n}"))


def test_no_rule_sees_another_s_output(port):
    got = port({"a": ONE, "b": ONE * 2}, rule("a", "b") + rule("b", "a"))
    assert (got["a"], got["b"]) == (2, 1)


GROUP = """
[tables.side]
left = "l"
right = "r"

[[rule]]
from = "{s:side}/{n:int}/"
to = "{s}{n}."
rules = [
  { from = "w", to = "weight" },
  { from = "b", to = "bias" },
  { to = "steps", values = "n * 10", dtype = "int64", when = "s == 'r'" },
]
"""
LAYERS = dict.fromkeys(["left/1/w", "left/1/b", "right/2/w", "right/2/b"], ONE)


def test_a_group_applies_to_each_layer(port):
    got = port(LAYERS, GROUP)
    assert list(got) == ["l1.weight", "l1.bias", "r2.weight", "r2.bias", "r2.steps"]
    np.testing.assert_array_equal(got["r2.steps"], np.int64(20), strict=True)


def test_a_layer_of_a_group_must_be_whole(port, refusal):
    holed = {**LAYERS, "left/3/w": ONE}
    assert "rule 1.2: the source lacks {s:side}/{n:int}/b\n  for s = l, n = 3" in refusal(holed, GROUP)
    assert "l3.weight" in port(holed, GROUP.replace('"bias" }', '"bias", optional = true }'))


@pytest.mark.parametrize(
    ("recipe", "words", "allowed", "names"),
    [
        (rule("a", "x"), "no rule takes 1 tensor of the source\n  b", "keep = ['*']\n" + rule("a", "x"), "xb"),
        (rule("a", "x"), "no rule takes", "unused = 'drop'\n" + rule("a", "x"), "x"),
        (
            rule("*", "*") + rule("c", "x"),
            "rule 2: c matches no",
            rule("*", "*") + rule("c", "x", "optional = true"),
            "ab",
        ),
        (
            rule("*", "*") + rule("a", "x"),
            "rule 1 and rule 2",
            rule("*", "*") + rule("a", "x", "override = true"),
            "bx",
        ),
        (rule("*", "*") + rule("a", "x"), "the same tensor", rule("*", "*") + rule("a", "x", "shared = true"), "axb"),
        (
            rule("a", "x") + rule("b", "x"),
            "x, from a (rule 1) and from b (rule 2)",
            rule("a", "x") + rule("b", "x", "override = true"),
            "x",
        ),
    ],
)
def test_what_is_an_error_unless_it_is_allowed(port, refusal, recipe, words, allowed, names):
    arrays = {"a": ONE, "b": ONE * 2}
    assert words in refusal(arrays, recipe)
    assert "".join(port(arrays, allowed)) == names
    used = {name for move in port.result.account.moves for name in move.sources}
    assert sorted([*used, *port.result.account.dropped]) == ["a", "b"]


def test_every_mismatch_with_the_target_is_listed(refusal):
    like = filled({"layer1.9.conv2.weight": (16, 8, 3, 3), "fc.weights": (4, 4), "fc.bias": (4,)})
    message = refusal(RESNET, RECIPE.replace("transpose = [3, 2, 0, 1]", ""), like=like)
    for line in [
        "rule 1: layer1.9.conv2.weight does not fit the target",
        "got   (3, 3, 8, 16), from block1/unit_10/conv2/weights",
        "want  (16, 8, 3, 3)",
        "try   transpose = [3, 2, 0, 1]",
        "fc.weight, from logits/weights (rule 2)",
        "did you mean fc.weights",
        "nothing fills 2 tensors",
    ]:
        assert line in message


def test_the_target_gives_sizes_names_and_its_own_values(port):
    like = {"y": np.zeros((2, 3), "f4"), "own": ONE * 5, "a.n": np.int64(7), "b.n": np.int64([7, 7])}
    recipe = "unfilled = ['own']\n" + rule("x", "y", "reshape = 'target'") + "[[rule]]\nto = '*.n'\nfill = 'zeros'"
    got = port({"x": np.arange(6, dtype="f4")}, recipe, like=like)
    assert {name: value.tolist() for name, value in got.items()} == {
        "y": [[0, 1, 2], [3, 4, 5]],
        "own": [5],
        "a.n": 0,
        "b.n": [0, 0],
    }
    assert (got["a.n"].dtype, port.result.account.fresh, port.result.account.unfilled) == (np.int64, 2, 1)


def fresh(name, fill, size=200_000):
    return f"[[rule]]\nto = '{name}'\nfill = '{fill}'\nshape = [{size}]\n"


@pytest.mark.parametrize(
    ("fill", "deviation", "bound"), [("normal", 1, 6), ("truncated-normal", 0.8796, 2), ("uniform", 3**-0.5, 1)]
)
def test_random_values_have_their_distribution(port, fill, deviation, bound):
    values = port({"x": ONE}, "keep = 'x'\n" + fresh("w", fill))["w"]
    assert abs(values.mean()) < 0.01 and abs(values.std() - deviation) < 0.01 and abs(values).max() <= bound


def test_random_values_depend_on_the_seed_and_the_name_alone(port):
    def draw(rules, **options):
        return port({"x": ONE}, "keep = 'x'\n" + rules, **options)

    alone, both = draw(fresh("a", "normal", 4)), draw(fresh("b", "normal", 4) + fresh("a", "normal", 4))
    assert alone["a"].tolist() == both["a"].tolist() != both["b"].tolist()
    seeded = draw(fresh("a", "normal", 4), seed=1)["a"].tolist()
    assert seeded == draw("seed = 1\n" + fresh("a", "normal", 4))["a"].tolist() != alone["a"].tolist()


SETTINGS = """
[settings]
factor = 1.0
name = { about = "what to call it" }
mode = { default = "on", choices = ["on", "off"] }
""" + rule("x", "{name}", "scale = \"factor if mode == 'on' else 1\"")


def test_settings(port):
    assert port({"x": ONE}, SETTINGS, set=["factor=3", "name=y"]) == {"y": 3}
    assert port({"x": ONE}, SETTINGS, set={"factor": 3, "name": "y", "mode": "off"}) == {"y": 1}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([], "add --set name=VALUE"),
        (["name=y", "factr=2"], "did you mean factor?"),
        (["name=y", "factor=two"], "two is not a value like 1.0"),
        (["name=y", "mode=of"], "choose one of: on, off"),
        (["name"], "KEY=VALUE"),
    ],
)
def test_a_wrong_setting(refusal, given, words):
    assert words in refusal({"x": ONE}, SETTINGS, set=given)


@pytest.mark.parametrize(
    ("recipe", "words"),
    [
        ("version = 2", "format version 2"),
        ("[[rule]]\nfrom = x", "line 2"),
        ("[[rules]]\nfrom = 'x'", "unknown key rules\n  did you mean rule?"),
        (rule("x", "y", "transpos = [0]"), "rule 1: unknown key transpos\n  did you mean transpose?"),
        (rule("x", "y", "drop = ['z']"), "before the first [[rule]]"),
        (rule("x", "y", "unused = 'drop'"), "`unused` is for the whole recipe"),
        ("unused = 'drop'\nkeep = 'z'\n" + rule("x", "y"), "`keep`: z matches no tensor"),
        ("nest = 'g'\n" + rule("x", "y"), "no new name begins with g."),
        (rule("x", "y") + "[[rule]]\nfrom = 'z'\ndrop = true", "rule 2: z matches no tensor"),
        (rule("x(.*)", "y"), "not a regular expression"),
        (rule("x", "y", "flip = [0, -1]"), "named twice"),
        (rule("x", "y", "split = 0"), "only one part"),
        (rule("x", "y", "optional = 'yes'"), "true or false"),
        (rule("x", "y", "shape = [1]"), "try `reshape`"),
        (rule("x", "y", "inflate = 3"), "`axis` is missing"),
        (rule("x", "y", "transpose = [0.5]"), "not an integer"),
        (rule("x", "y", "rearrange = 'a b -> a'"), "same axes on both sides"),
        ("[[rule]]\nfrom = 'x'", "`to` is missing"),
        (rule("{n", "y"), "brace is not paired"),
        (rule("{a}{b}", "y"), "where one capture ends"),
        (rule("{n-1}", "y"), "is not a capture"),
        (rule("{n:ints}", "y"), "did you mean int?"),
        (rule("x{word:empty}*", "y") + "[tables.empty]", "matches no tensor"),
        (rule("{name}", "{nane}"), "unknown name nane"),
        (rule("{n}", "{n + 1}"), "x: `n + 1`: 'x' is not a number"),
        (rule("x", "{0 - 1}"), "negative number"),
        (rule("x", "{1 // 0}"), "by zero"),
        (rule("x", "{9 ** 9 ** 9}"), "too large"),
        (rule("x", "{open(1)}"), "unknown function open"),
        (rule("x", "{source.real}"), "is not allowed"),
        (rule("x", "*"), "1 wildcard, and its pattern has 0"),
        ("drop = 'x'\n" + rule("x", "y"), "`drop` has taken x"),
        ("drop = '*'", "no tensor is left"),
        ("[[rule]]\nfrom = ['x', 'z']\nto = 'y'\nconcat = 0", "no partner that matches z"),
        ("keep = 'x'\n" + fresh("w", "zeros", 10**15), "the limit is"),
        ("keep = 'x'\n" + fresh("w", "nromal"), "did you mean normal?"),
        ("keep = 'x'\n[[rule]]\nto = 'w'\nvalues = [[1], [1, 2]]", "not of one length"),
        ("keep = 'x'\n[[require]]\nthat = \"count('y*') > 0\"\notherwise = 'not a y-net'", "not a y-net"),
        ("stylegan2-tf", "did you mean stylegan2-tf2"),
    ],
)
def test_a_mistake_in_a_recipe(refusal, recipe, words):
    assert words in refusal({"x": ONE}, recipe)


def test_a_dry_run_shows_the_plan_and_reads_no_value(cli, saved, tmp_path, monkeypatch):
    (tmp_path / "port.toml").write_text(RECIPE)
    source = saved("in.npz", RESNET)
    for reader in ("numpy", "chunks"):
        monkeypatch.setattr(Tensor, reader, lambda tensor: pytest.fail("a value was read"))
    command = ["convert", source, "--recipe", tmp_path / "port.toml", "-o", tmp_path / "out.pt", "--dry-run"]
    lines = [" ".join(line.split()) for line in cli(*command).stdout.splitlines()]
    assert "logits/weights (4, 4) transpose [1, 0] fc.weight (4, 4)" in lines
    assert lines[-1] == "0 copied, 2 transformed, 0 fresh, 2 dropped"
    assert json.loads(cli(*command, "--json").stdout)["account"]["moves"][0]["shape"] == [16, 8, 3, 3]
    assert not (tmp_path / "out.pt").exists()


@pytest.mark.parametrize("which", ["port.toml", "like.npz"])
def test_the_recipe_and_the_target_are_never_overwritten(saved, tmp_path, which):
    (tmp_path / "port.toml").write_text(RECIPE)
    options = {"recipe": tmp_path / "port.toml", "like": saved("like.npz", TARGET), "to": "npz"}
    with pytest.raises(regraft.RegraftError, match="one of the inputs"):
        regraft.convert(saved("in.npz", RESNET), output=tmp_path / which, **options)


def test_random_values_are_as_the_format_defines_them(port):
    random = np.random.RandomState(np.frombuffer(hashlib.sha256(b"0:w").digest(), "<u4"))
    got = port({"x": ONE}, "keep = 'x'\n" + fresh("w", "normal", 3))["w"]
    np.testing.assert_array_equal(got, random.standard_normal(3).astype("f4"), strict=True)


def test_dtype_also_casts_what_the_target_keeps(port):
    got = port({"x": ONE}, "unfilled = 'own'\nkeep = 'x'", like={"x": ONE, "own": ONE}, dtype="float16")
    assert {array.dtype.name for array in got.values()} == {"float16"} and port.result.account.unfilled == 1


def test_tied_tensors_that_a_rule_changes_differently_are_untied(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("fixtures") / "tied_and_normed.zip") as archive:
        source = Path(archive.extract("tied.pt", tmp_path))
    steps = "steps = [{ only = { tensors = [0], steps = [{ scale = 2 }] } }]"
    recipe = f"unused = 'drop'\n[[rule]]\nfrom = ['tokens.weight', 'head.weight']\nto = ['x', 'y']\n{steps}"
    (tmp_path / "port.toml").write_text(recipe)
    regraft.convert(source, recipe=tmp_path / "port.toml", output=tmp_path / "out.pt")
    got = regraft.load(tmp_path / "out.pt").weights
    assert got["y"].numpy().any() and np.array_equal(got["x"].numpy(), 2 * got["y"].numpy())


def test_a_setting_may_be_a_numpy_number(port):
    assert port({"x": ONE}, "[settings]\nby = 1\n" + rule("x", "y", "scale = 'by'"), set={"by": np.int64(3)})["y"] == 3


def test_many_rules_with_a_wildcard_at_both_ends(port):
    rules = "".join(f"[[rule]]\nfrom = '*/layer{n}/*'\nto = '*.{n}.*'\n" for n in range(40))
    got = port({f"net/layer{n}/w": np.float32(n) for n in range(40)}, rules)
    assert got == {f"net.{n}.w": n for n in range(40)}
