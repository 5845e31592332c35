"""Each op gives in PyTorch what it gives in ONNX Runtime, with its sizes fixed and with them left open."""

import pytest

from tests.torch_source import support
from tests.torch_source.op_cases import CASES


def export_all(folder, fixed):
    for name, case in CASES.items():
        shapes = {key: x.shape for key, x in case.feeds.items()} if fixed else None
        support.export(case.model(), folder / f"{name}.py", case.feeds, inputs=shapes)


def test_every_op_is_written_as_ruff_wants(tmp_path):
    export_all(tmp_path, fixed=False)
    support.assert_ruff_is_content(tmp_path)


@pytest.fixture(scope="module", params=["fixed", "open"])
def ran(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    export_all(folder, fixed=request.param == "fixed")
    support.run_in_torch(folder)
    return folder


@pytest.mark.conformance
@pytest.mark.parametrize("name", CASES)
def test_op(ran, name):
    case = CASES[name]
    support.assert_same(support.torch_results(ran / f"{name}.py"), support.runtime_results(case.model(), case.feeds))
