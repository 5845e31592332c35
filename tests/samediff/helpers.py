from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import parser


@cache
def archive():
    """See fixtures/make_fixtures.py."""
    with np.load(Path(__file__).parent / "fixtures" / "models.npz") as arrays:
        return dict(arrays)


def cases(*prefixes):
    return [name.removesuffix("/model") for name in archive() if name.endswith("/model") and name.startswith(prefixes)]


def unpack(case, folder):
    """A fixture's file, its inputs, and the results that the real framework gave."""
    path = folder / ("model.pb" if case.startswith("frozen") else "model.fb")
    path.write_bytes(archive()[f"{case}/model"].tobytes())
    inputs, outputs = (
        {name.removeprefix(prefix): array for name, array in archive().items() if name.startswith(prefix)}
        for prefix in (f"{case}/in/", f"{case}/out/")
    )
    return path, inputs, outputs


def onnx_file(folder, graph):
    path = folder / "model.onnx"
    onnx.save(parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> {graph}'), path)
    return path


def assert_agree(got, want, about=""):
    assert want
    for name, array in want.items():
        scale = np.abs(array[np.isfinite(array)]).max(initial=1e-6) if array.dtype.kind == "f" else 0
        message = f"{name} {about}"
        np.testing.assert_allclose(got[name], array, rtol=0, atol=1e-4 * scale, err_msg=message, strict=True)
