"""Fuzz regraft's readers with atheris: `python -m tools.fuzz [TARGET ...] [--seconds N]`.

A fault is any error but a RegraftError, or a small file that needs much time or memory. The run goes on after one, and
keeps the first files of each kind in the output folder, with the traceback. Each target has a process of its own, so a
crash or a hang in native code ends that target alone; libFuzzer then leaves the input as `crash-*` or `timeout-*`.

An input is two bytes that choose a seed, and then the file. The seeds and mutations are those of tests/fuzzing.
"""

import argparse
import importlib
import multiprocessing
import os
import pkgutil
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

SECONDS_FOR_AN_INPUT = 4  # of CPU time, with the code instrumented
MEMORY = 2 << 30  # of address space, beyond what the imports take
LARGEST_INPUT = 1 << 17
GUIDED_BY = ("regraft.wire", "regraft.formats", "regraft.lower", "regraft.recipe", "regraft.batching")


class TooSlow(BaseException):
    """Not an Exception, which the code under test may catch."""


class Fuzzer:
    def __init__(self, name, seeds, folder, seconds):
        self.name, self.seeds, self.folder, self.seconds = name, seeds, folder, seconds
        self.tried, self.refused, self.faults = 0, 0, set()

    def run(self):
        corpus = self.folder / "corpus"
        corpus.mkdir(parents=True, exist_ok=True)
        (corpus / "first").write_bytes(bytes(2) + self.seeds[0].data)
        with (self.folder / "libfuzzer.log").open("w") as log:
            os.dup2(log.fileno(), sys.stderr.fileno())
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + MEMORY, used + MEMORY))
        signal.signal(signal.SIGPROF, _too_slow)
        flags = [f"-max_len={LARGEST_INPUT}", "-len_control=0", "-timeout=60", "-rss_limit_mb=0", "-cross_over=0"]
        flags += ["-reduce_inputs=0", "-mutate_depth=2", f"-artifact_prefix={self.folder}/"]
        atheris.Setup(["fuzz", str(corpus), *flags], self.attempt, custom_mutator=self.mutate)
        atheris.Fuzz()

    def mutate(self, data, max_size, entropy):
        rng = random.Random(entropy)
        if len(data) < 2 or rng.random() < 0.6:
            index = rng.randrange(len(self.seeds))
            data = index.to_bytes(2, "little") + self.seeds[index].data
        if rng.random() < 0.1:
            return data[:2] + atheris.Mutate(data[2:], max_size - 2)
        return (data[:2] + self._seed(data).mutate(data[2:], rng))[:max_size]

    def attempt(self, data):
        if time.process_time() > self.seconds:
            print(
                f"{self.name}: {self.tried:,} inputs, {self.refused:,} refused, {len(self.faults)} faults", flush=True
            )
            os._exit(bool(self.faults))  # libFuzzer never returns
        self.tried += 1
        try:
            signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_AN_INPUT)
            try:
                self.refused += self._seed(data).refusal(data[2:]) is not None
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except (Exception, TooSlow) as error:
            self._keep(data, error)

    def _seed(self, data):
        return self.seeds[int.from_bytes(data[:2], "little") % len(self.seeds)]

    def _keep(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if "regraft" in Path(frame.filename).parts[-6:]][-1:] or frames[-1:]
        kind = f"{type(error).__name__}-{Path(last[0].filename).stem}-{last[0].name.strip('<>')}"
        if kind not in self.faults:
            self.faults.add(kind)
            seed = self._seed(data)
            seed.write(data[2:], self.folder / kind)
            (self.folder / kind / "traceback.txt").write_text("".join(traceback.format_exception(error, limit=-30)))
            print(f"  {self.folder / kind}: {ascii(str(error))[:150]}", flush=True)


def _too_slow(*_):
    raise TooSlow


def _import_instrumented():
    """All at once, so that no input pays for an import."""
    with atheris.instrument_imports(include=["regraft"]):
        for package in GUIDED_BY:
            for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
                importlib.import_module(module.name)
    importlib.import_module("h5py")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition(":")[0])
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="by default, all of them")
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time, for each target")
    parser.add_argument("--output", type=Path, default=Path(tempfile.gettempdir(), "regraft-fuzz"))
    options = parser.parse_args()
    _import_instrumented()
    from tests.fuzzing.targets import TARGETS

    if not TARGETS.keys() >= set(options.targets):
        parser.error(f"the targets are {', '.join(TARGETS)}")
    failed = False
    for name in options.targets or TARGETS:
        fuzzer = Fuzzer(name, list(TARGETS[name]()), options.output / name, options.seconds)
        child = multiprocessing.get_context("fork").Process(target=fuzzer.run)
        child.start()
        child.join()
        if child.exitcode not in (0, 1):
            print(f"{name}: ended with status {child.exitcode}: see {fuzzer.folder / 'libfuzzer.log'}", flush=True)
        failed |= child.exitcode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
