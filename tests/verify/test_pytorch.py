"""With real PyTorch: live modules, generated source, and the porting guide as it is written."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tools import oracles

pytestmark = pytest.mark.conformance

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
MODULES = {
    "resnet": None,
    "transformer": None,
    "lstm": None,
    "unet": None,
    "resnet b8=hw": ("/b8/", "b8", "kernel-transposed"),
    "mobilenet dw1=symmetric": ("/dw1/", "dw1", "padding"),
    "mobilenet up0_act=relu": ("/up0_act/", "Relu after up0_bn", "activation"),
    "transformer up0_act=tanh-gelu": ("/up0_act/", "Gelu after up0", "activation"),
    "transformer attention1=io": ("/attention1/", "attention1", "kernel-transposed"),
    "lstm lstm1=gates": ("/lstm1/", "lstm1", "swapped-weights"),
}


@pytest.fixture(scope="module")
def verdicts(ports):
    return json.loads(oracles.run("torch", HERE / "real_modules.py", ports, *MODULES))


@pytest.mark.parametrize("case", MODULES)
def test_a_live_module(verdicts, case):
    verdict = verdicts[case]
    assert verdict["agrees"] == (MODULES[case] is None)
    if MODULES[case]:
        source, port, kind = MODULES[case]
        assert source in verdict["first"]["source"]
        assert (verdict["first"]["port_layer"], verdict["cause"]["kind"]) == (port, kind)


def test_generated_source_is_run(verdicts):
    assert verdicts["generated"][-1].startswith("verified")


def test_the_porting_guide(cli, tmp_path, monkeypatch):
    """Its commands run, its changes apply, and each line of output that it shows is printed."""
    monkeypatch.chdir(shutil.copytree(ROOT / "examples" / "tensorflow-to-pytorch", tmp_path / "work"))
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "porting-guide.md").read_text("utf-8"), re.S)
    net = Path("net.py")
    for kind, text in blocks:
        if kind == "python":
            oracles.run("torch", "-c", text)
        for old, new in re.findall(r"^-(.*)\n\+(.*)", text, re.M) if kind == "diff" else ():
            assert old in net.read_text()
            net.write_text(net.read_text().replace(old, new))
        for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.M):
            program, *words = shlex.split(line)
            if program == "python":
                oracles.run("torch", *words)
                continue
            printed = cli(*words, status=int("first difference" in shown)).stdout
            assert all(expected in printed for expected in shown.splitlines()), printed
    assert {kind for kind, _ in blocks} == {"console", "diff", "python"}
