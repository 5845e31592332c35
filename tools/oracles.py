"""Find the real frameworks, for the conformance tests and the benchmarks. `tools/install-oracles` installs them."""

import os
import subprocess
from pathlib import Path

ROOT = Path(os.environ.get("REGRAFT_ORACLES") or Path.home() / ".cache" / "regraft" / "oracles")
SOURCE = Path(__file__).resolve().parent.parent / "src"
QUIET = {"GLOG_minloglevel": "2", "TF_CPP_MIN_LOG_LEVEL": "3", "ORT_DISABLE_TELEMETRY": "1"}


def python(name):
    """The interpreter of `caffe`, `tf1`, `modern` (TensorFlow 2 and today's peers) or `torch`."""
    path = ROOT / name / "bin" / "python"
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run tools/install-oracles {name}")
    return path


def run(name, script, *args, cwd=None):
    """Run a script in a real framework, and return what it prints. In `torch`, it can import regraft too."""
    command = [python(name), script, *map(str, args)]
    env = os.environ | QUIET | ({"PYTHONPATH": str(SOURCE)} if name == "torch" else {})
    done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=cwd)
    if done.returncode:
        raise RuntimeError(f"{script} failed in {name}:\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}")
    return done.stdout
