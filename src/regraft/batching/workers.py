"""Convert in child processes, so that a crash, a hang or a lack of memory costs one model alone.

A child serves one job after another, as lines of JSON on its standard input and output, and is replaced when it dies.
It is a plain subprocess: that needs no `fork` and no `__main__` guard, and it may be started from a Dask worker.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from regraft.batching.jobs import Job, Outcome


@dataclass(frozen=True)
class Limits:
    """`module` is run as the child, and calls `serve`. `timeout` (seconds) and `memory` (bytes) are for each model."""

    module: str
    timeout: float
    memory: int | None


class Worker:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._child: subprocess.Popen[bytes] | None = None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None  # a child that is killed cannot tidy up

    def convert(self, job: Job) -> Outcome:
        if self._child is None or self._child.poll() is not None:
            self.stop()
            command = [sys.executable, "-P", "-m", self._limits.module, str(self._limits.memory or 0)]
            self._scratch = tempfile.TemporaryDirectory(prefix="regraft-", ignore_cleanup_errors=True)
            pipe, env = subprocess.PIPE, os.environ | {"TMPDIR": self._scratch.name}
            self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env)
        child, start = self._child, time.monotonic()
        assert child.stdin and child.stdout
        alarm = threading.Timer(self._limits.timeout, child.kill)
        alarm.start()
        try:
            child.stdin.write(json.dumps(asdict(job)).encode() + b"\n")
            child.stdin.flush()
            outcome = Outcome(**json.loads(child.stdout.readline()))
        except (OSError, ValueError):
            late = time.monotonic() - start >= self._limits.timeout
            outcome = Outcome("failed", self._cause(child.wait(), late))
        finally:
            alarm.cancel()
        return replace(outcome, seconds=time.monotonic() - start)

    def _cause(self, status: int, late: bool) -> list[str]:
        if late:
            return [f"it was stopped after {self._limits.timeout:g} s", "a larger --timeout allows longer"]
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return [f"its process died ({how})", "it crashed, or ran out of memory"]

    def stop(self) -> None:
        if self._child is not None:
            with suppress(OSError), self._child:
                self._child.kill()
        if self._scratch is not None:
            self._scratch.cleanup()


def run_locally(jobs: Sequence[Job], limits: Limits, count: int) -> Iterator[tuple[Job, Outcome]]:
    """Outcomes, as they come."""
    workers = [Worker(limits) for _ in range(count)]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def convert(job: Job) -> tuple[Job, Outcome]:
        worker = idle.get()
        try:
            return job, worker.convert(job)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(count)
    try:
        for future in as_completed([pool.submit(convert, job) for job in jobs]):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()


def serve(convert: Callable[[Job], Outcome]) -> None:
    """The child's side. It ends as soon as its parent does, even in the middle of a job."""
    if (memory := int(sys.argv[1])) and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    answers = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)  # what a plugin prints must not be taken for an answer
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            answers.write(json.dumps(asdict(convert(Job(**json.loads(requests.get()))))) + "\n")
            answers.flush()
    finally:
        os._exit(1)
