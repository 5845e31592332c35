"""Convert a frozen MobileNet v1 to SameDiff beside ND4J's importer, and run both files in ND4J.

The graph is full size, frozen by TensorFlow 1.15 with random weights. A conversion is a whole process: the median of
three of `regraft convert`, and one of a JVM that calls TensorflowFrameworkImporter and `asFlatFile`, with its class
already compiled and its native libraries already unpacked. The two files run in one JVM, in turns. A forward pass is
the median of 6 at batch 1, each group of 3 after one to warm up.
"""

import contextlib
import json
import statistics
from pathlib import Path

import numpy as np

from benchmarks import measure
from tools import oracles
from tools.nd4j import driver

FOLDER = measure.SCRATCH / "tensorflow"
FROZEN, OURS, THEIRS = (FOLDER / name for name in ("mobilenet.pb", "mobilenet.fb", "mobilenet-importer.fb"))


def forward():
    inputs = {"input": np.random.default_rng(0).random((1, 224, 224, 3), np.float32)}
    seconds, results = {OURS: [], THEIRS: []}, {}
    with driver.Nd4j() as nd4j:
        for model in [OURS, THEIRS] * 2:
            run = nd4j.run(model, inputs, ["output"], repeats=3)
            seconds[model] += run.seconds
            results[model] = run.outputs["output"]
    error = np.abs(results[OURS] - results[THEIRS]).max() / np.abs(results[THEIRS]).max()
    return statistics.median(seconds[OURS]), statistics.median(seconds[THEIRS]), error


def main():
    if not FROZEN.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        oracles.run("tf1", Path(__file__).with_name("make_slim_graphs.py"), FOLDER)
    job = {"tensorflow": str(FROZEN), "model": str(THEIRS), "legacy": False}
    ours = measure.process([*measure.REGRAFT, "convert", FROZEN, "-o", OURS])
    importing = driver.java(driver.HERE / "Driver.java", json.dumps(job))
    with contextlib.chdir(driver.HOME):
        theirs = measure.process(importing, repeats=1)
    if '"error"' in theirs.stdout:
        raise RuntimeError(theirs.stdout)
    gain = f"{theirs.seconds / ours.seconds:.1f}x faster, in 1/{theirs.mebibytes / ours.mebibytes:.0f} of the memory"
    our_pass, their_pass, error = forward()
    passes = [f"{seconds * 1000:.0f} ms" for seconds in (our_pass, their_pass)]
    rows = [
        ["frozen MobileNet v1 to .fb", ours, theirs, gain],
        ["that file's forward pass in ND4J", *passes, f"{their_pass / our_pass:.1f}x faster, and {error:.0e} apart"],
    ]
    measure.table(["job", "regraft", "ND4J's importer", "regraft is"], rows)


if __name__ == "__main__":
    main()
