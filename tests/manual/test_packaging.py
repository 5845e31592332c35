import json
import os
import subprocess
import sys

import pytest

from tests.manual.stand_ins import ROOT
from tests.models import dense


@pytest.mark.conformance
def test_a_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    """pip builds the wheel, and fetches the build's own tools for that."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site", ROOT]
    subprocess.run(install, check=True)
    code = "import json, regraft as r; print(json.dumps([r.__file__, r.demo().top[0].label, len(r.recipes().recipes)]))"
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where, *rest = json.loads(subprocess.check_output([sys.executable, "-c", code], env=env, cwd=tmp_path))
    assert where.startswith(str(tmp_path)) and rest == ["seven", 7]
    assert (tmp_path / "site/regraft/py.typed").exists()


def test_a_job_on_weights_imports_no_onnx(tmp_path):
    code = "import sys, regraft; regraft.convert(sys.argv[1], output=sys.argv[2]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, dense(tmp_path / "m.onnx"), tmp_path / "m.pt"])
    assert not {b"onnx", b"onnx_ir", b"onnxruntime", b"torch"} & set(loaded.split())
