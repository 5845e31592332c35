import subprocess
import sys

import numpy as np
import pytest

from regraft.graph import control_flow
from regraft.graph.builder import Builder
from regraft.runtime.session import Session, TimedOut

HOST = """
import sys

import numpy as np
import onnx
import onnxruntime

onnxruntime.set_default_logger_severity(int(sys.argv[1]))
import regraft

text = '<ir_version: 8, opset_import: ["" : 18]> g (float[2] x, int64 i) => (float y) { y = Gather(x, i) }'
onnx.save(onnx.parser.parse_model(text), "model.onnx")
try:
    regraft.load("model.onnx").run({"x": np.ones(2), "i": 5})
except regraft.RegraftError:
    print("the host's turn", file=sys.stderr, flush=True)
onnxruntime.InferenceSession("model.onnx")
"""


@pytest.mark.parametrize(("level", "informs"), [(1, True), (2, False)], ids=["information", "warnings"])
def test_the_hosts_log_level_stays_and_a_failed_run_logs_no_error(level, informs, tmp_path):
    done = subprocess.run([sys.executable, "-c", HOST, str(level)], cwd=tmp_path, capture_output=True, text=True)
    ours, hosts = done.stderr.split("the host's turn")
    assert ("Initializing session" in hosts) == informs
    assert informs or not ours


def test_a_run_that_never_ends_is_stopped():
    g = Builder()
    x = g.input("x", np.dtype(np.float32), ())
    (y,) = control_flow.loop(g, [x], lambda v: g.op("Greater", v[0], 0), lambda v: [g.op("Abs", v[0])])
    session = Session(g.finish({"y": y}))
    with pytest.raises(TimedOut):
        session.run({"x": np.ones((), np.float32)}, seconds=0.05)
    assert session.run({"x": np.array(-1, np.float32)}, seconds=60)["y"] == -1
