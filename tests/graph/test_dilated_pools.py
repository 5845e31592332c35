import numpy as np
import onnx
import onnxruntime
import pytest

import regraft
from tests.models import save_onnx

X = np.float32([-1, -2, -3, -4, -5, -6])


@pytest.mark.parametrize("size", ["6", "N"])
@pytest.mark.parametrize(
    ("opset", "op", "attributes", "want"),
    [
        # Three cells, two apart, every two steps. SAME pads by 3: the windows start at -1, 1, 3 or at -2, 0, 2.
        (19, "AveragePool", 'auto_pad = "SAME_UPPER"', [-3, -4, -5]),
        (19, "AveragePool", 'auto_pad = "SAME_LOWER"', [-2, -3, -4]),
        (19, "AveragePool", 'auto_pad = "SAME_UPPER", count_include_pad = 1', [-2, -4, -10 / 3]),
        (11, "MaxPool", 'auto_pad = "SAME_UPPER"', [-2, -2, -4]),
        (18, "LpPool", 'auto_pad = "SAME_LOWER", p = 1', [4, 9, 8]),
        (19, "AveragePool", "ceil_mode = 1, count_include_pad = 1", [-3, -8 / 3]),
        (19, "AveragePool", "ceil_mode = 1, count_include_pad = 1, pads = [2, 2]", [-4 / 3, -3, -8 / 3, -5 / 3]),
    ],
)
def test_a_dilated_pool_follows_the_definition(tmp_path, opset, op, attributes, want, size):
    pool = f"{op}<kernel_shape = [3], strides = [2], dilations = [2], {attributes}>"
    text = f"g (float[1,1,{size}] x) => (float[1,1,?] y) {{ y = {pool}(x) }}"
    source, feeds = save_onnx(tmp_path / "a.onnx", text, opset=opset, ir_version=9), {"x": X[None, None]}
    np.testing.assert_allclose(regraft.load(source).run(feeds)["y"][0, 0], want, 1e-6)
    regraft.convert(source, output=tmp_path / "b.onnx", verify=True)
    onnx.checker.check_model(tmp_path / "b.onnx", full_check=True)
    np.testing.assert_allclose(onnxruntime.InferenceSession(tmp_path / "b.onnx").run(None, feeds)[0][0, 0], want, 1e-6)


def test_a_pool_whose_indices_would_move_is_refused(tmp_path):
    pool = 'MaxPool<kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER">'
    source = save_onnx(tmp_path / "a.onnx", f"g (float[1,1,6] x) => (int64[1,1,6] i) {{ y, i = {pool}(x) }}")
    with pytest.raises(regraft.RegraftError, match="explicit pads"):
        regraft.load(source).run({"x": X[None, None]})
