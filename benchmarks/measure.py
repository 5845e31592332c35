"""Time whole processes, and print the figures as a Markdown table."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tools.oracles import QUIET

SCRATCH = Path(__file__).resolve().parent / "scratch"
REGRAFT = [sys.executable, "-m", "regraft"]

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


def process(command, repeats=3, before=None):
    """The run with the median wall time. `before` is called ahead of each, untimed."""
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


def call(function, repeats=15):
    """The median time of a call in seconds, after one to warm up."""
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
