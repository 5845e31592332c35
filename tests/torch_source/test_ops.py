"""Each op gives in PyTorch what it gives in ONNX Runtime, with its sizes fixed and with them dynamic."""

import pytest

from tests.torch_source import support
from tests.torch_source.op_cases import CASES

SIZES = ["fixed", "dynamic"]


def export_all(folder, sizes):
    for name, case in CASES.items():
        shapes = {key: x.shape for key, x in case.feeds.items()} if sizes == "fixed" else None
        support.export(case.model(), folder / f"{name}_{sizes}.py", case.feeds, inputs=shapes)


def test_every_op_is_written_as_ruff_wants(tmp_path):
    export_all(tmp_path, "dynamic")
    support.assert_ruff_is_content(tmp_path)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ops")
    for sizes in SIZES:
        export_all(folder, sizes)
    support.run_in_torch(folder)
    return folder


@pytest.mark.conformance
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("sizes", SIZES)
def test_op(ran, name, sizes):
    case, got = CASES[name], support.torch_results(ran / f"{name}_{sizes}.py")
    support.assert_same(got, support.runtime_results(case.model(), case.feeds))
