"""Run models in real ND4J, many in one JVM. It needs Java 11 or later, and Maven the first time.

with Nd4j() as nd4j:
    nd4j.run("model.fb", {"input": x}, ["output"]).outputs["output"]
"""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tools.oracles import ROOT

HERE = Path(__file__).resolve().parent
HOME = ROOT / "nd4j"  # also where the JVM runs, since ND4J's importer leaves lists of ops in the current folder
TYPES = {
    "bool": "BOOL",
    "float16": "HALF",
    "float32": "FLOAT",
    "float64": "DOUBLE",
    "int8": "BYTE",
    "int16": "SHORT",
    "int32": "INT",
    "int64": "LONG",
    "uint8": "UBYTE",
    "uint16": "UINT16",
    "uint32": "UINT32",
    "uint64": "UINT64",
}


class Nd4jError(RuntimeError):
    """ND4J threw, or took the JVM down."""


@dataclass(frozen=True)
class Run:
    outputs: dict
    seconds: list
    trainable: list


def java(source, *args):
    """The command that runs a Java source file's class with ND4J. Missing jars and classes are made first."""
    jars, classes = HOME / "lib", HOME / "classes"
    if not jars.exists():
        partial = HOME / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        resolve = ["mvn", "-B", "-q", "-f", HERE / "pom.xml", "dependency:copy-dependencies"]
        subprocess.run([*resolve, f"-DoutputDirectory={partial}"], check=True)
        partial.rename(jars)
    path, built = f"{classes}{os.pathsep}{jars / '*'}", classes / f"{source.stem}.class"
    if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
        options = ["-nowarn", "-proc:none", "-cp", path, "-sourcepath", HERE, "-d", classes]
        subprocess.run(["javac", *options, source], check=True)
    crash_log = f"-XX:ErrorFile={HOME / 'crash.log'}"
    return ["java", crash_log, "-cp", path, source.stem, *args]


class Nd4j:
    """A JVM that is started when first needed, and again after a crash."""

    def __init__(self):
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self._process is not None:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def import_tensorflow(self, frozen, model, legacy=False):
        """Convert with ND4J's importer or, if `legacy`, with TFGraphMapper, the only one up to beta7."""
        self._ask({"tensorflow": _absolute(frozen), "model": _absolute(model), "legacy": legacy})

    def run(self, model, inputs, outputs, repeats=0):
        """After one run, `repeats` more are timed. The outputs are those of the last."""
        with tempfile.TemporaryDirectory() as folder:
            fed = [_save(name, x, Path(folder, f"in{i}.npy")) for i, (name, x) in enumerate(inputs.items())]
            job = {"model": _absolute(model), "inputs": fed, "outputs": list(outputs), "folder": folder}
            answer = self._ask(job | {"repeats": repeats})
            arrays = dict(zip(outputs, map(load, answer["outputs"]), strict=True))
        return Run(arrays, answer["seconds"], answer["trainable"])

    def _ask(self, job):
        if self._process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            command = java(HERE / "Driver.java")
            self._process = subprocess.Popen(command, cwd=HOME, encoding="utf-8", errors="replace", **pipes)
        print(json.dumps(job), file=self._process.stdin, flush=True)
        said = ""
        for line in self._process.stdout:
            if line.startswith("ANSWER "):
                answer = json.loads(line.removeprefix("ANSWER "))
                if "error" in answer:
                    raise Nd4jError(f"{answer['error']}\n{said[-1000:]}")
                return answer
            said += line
        self.__exit__()
        raise Nd4jError(f"the JVM died:\n{said[-2000:]}")


def _absolute(path):
    return str(Path(path).resolve())


def _save(name, values, path):
    array = np.asarray(values)
    np.save(path, array.astype(np.float64 if array.dtype.kind == "f" else np.int64).ravel())
    return {"name": name, "shape": array.shape, "type": TYPES[array.dtype.name], "file": str(path)}


def load(output):
    """An array that Driver.write has saved."""
    dtype = next(name for name, theirs in TYPES.items() if theirs == output["type"])
    if not output["file"]:
        return np.zeros(output["shape"] or 0, dtype)
    return np.load(output["file"]).astype(dtype).reshape(output["shape"])
