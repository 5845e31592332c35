"""With real PyTorch: live modules and generated source."""

import json
from pathlib import Path

import pytest

from tools import oracles

pytestmark = pytest.mark.conformance

HERE = Path(__file__).parent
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
