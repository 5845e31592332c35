"""Convert a frozen MobileNet v1 to SameDiff beside ND4J's importer, and run both files in ND4J.

The graph is full size, frozen by TensorFlow 1.15 with random weights. A conversion is a whole process: the median of
three of `regraft convert`, and one of a JVM that calls TensorflowFrameworkImporter and `asFlatFile`, with its class
already compiled and its native libraries already unpacked. The two files run alternately in one JVM. A forward pass is
the median of 6 at batch 1, each group of 3 after one to warm up.
"""

import contextlib
import json
import statistics

import numpy as np

from benchmarks import measure, slim_graphs
from tools.nd4j import driver

OURS, THEIRS = slim_graphs.FOLDER / "mobilenet.fb", slim_graphs.FOLDER / "mobilenet-importer.fb"


def forward():
    inputs = {"input": np.random.default_rng(0).random((1, 224, 224, 3), np.float32)}
    seconds, results = {OURS: [], THEIRS: []}, {}
    with driver.Nd4j() as nd4j:
        for model in [OURS, THEIRS] * 2:
            run = nd4j.run(model, inputs, ["output"], repeats=3)
            seconds[model] += run.seconds
            results[model] = run.outputs["output"]
    error = measure.error(results[OURS], results[THEIRS])
    return statistics.median(seconds[OURS]), statistics.median(seconds[THEIRS]), error


def main():
    frozen = slim_graphs.frozen("mobilenet")
    job = {"tensorflow": str(frozen), "model": str(THEIRS), "legacy": False}
    ours = measure.convert(frozen, output=OURS)
    importing = driver.java(driver.HERE / "Driver.java", json.dumps(job))
    with contextlib.chdir(driver.HOME):
        theirs = measure.process(importing, repeats=1)
    if '"error"' in theirs.stdout:
        raise RuntimeError(theirs.stdout)
    our_pass, their_pass, error = forward()
    passes = map(measure.milliseconds, (our_pass, their_pass))
    rows = [
        ["frozen MobileNet v1 to .fb", ours, theirs, ours.beside(theirs)],
        ["that file's forward pass in ND4J", *passes, f"{their_pass / our_pass:.1f}x faster, and {error} apart"],
    ]
    measure.table(["job", "regraft", "ND4J's importer", "regraft is"], rows)


if __name__ == "__main__":
    main()
