"""Time processes and forward passes, and print the figures as a Markdown table."""

import compileall
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tools.oracles import QUIET, SOURCE

HERE = Path(__file__).resolve().parent
SCRATCH = HERE / "scratch"

# A child's peak memory starts from its parent's, so the command is started by a small process and not by this one.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
figures = time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
open(sys.argv[1], "w").write(" ".join(map(str, figures)))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    mebibytes: float
    stdout: str

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} CPU s, {self.mebibytes:,.0f} MiB"

    def beside(self, peer):
        return f"{peer.seconds / self.seconds:.1f}x faster, in 1/{peer.mebibytes / self.mebibytes:.0f} of the memory"


def process(command, repeats=3, before=None):
    """The run with the median wall time. `before` is called ahead of each, untimed."""
    _compile_regraft()
    costs = []
    for _ in range(repeats):
        if before:
            before()
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "cost")
            launch = [sys.executable, "-S", "-c", _LAUNCHER, report, *map(str, command)]
            done = subprocess.run(launch, capture_output=True, text=True, env=os.environ | QUIET)
            if done.returncode:
                raise RuntimeError(f"{command} failed:\n{done.stderr[-4000:]}")
            costs.append(Cost(*map(float, report.read_text().split()), done.stdout))
    return sorted(costs, key=lambda cost: cost.seconds)[(len(costs) - 1) // 2]


@functools.cache
def _compile_regraft():
    """Installing a package does this, so the peers have their bytecode too."""
    compileall.compile_dir(SOURCE, quiet=1)


def regraft(*words, repeats=3, before=None):
    return process([sys.executable, "-m", "regraft", *words], repeats, before)


def convert(*words, output):
    """`regraft convert`, with no older output in its way."""
    return regraft("convert", *words, "-o", output, before=lambda: output.unlink(missing_ok=True))


def call(function):
    """The median time of nine calls in seconds, after one to warm up."""
    function()
    return statistics.median(timeit.repeat(function, number=1, repeat=9))


def forward(engine, model, python=sys.executable):
    """The seconds of a forward pass on one image, and its result. `peer_forward.py` has the engines."""
    cost = process([python, HERE / "peer_forward.py", engine, model], repeats=1)
    report = json.loads(cost.stdout.splitlines()[-1])
    return report["seconds"], np.array(report["result"])


def error(got, want):
    return f"{np.abs(got - want).max() / np.abs(want).max():.0e}"


def milliseconds(seconds):
    return f"{seconds * 1000:.1f} ms"


def table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
