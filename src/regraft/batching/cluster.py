"""Run a batch on a Dask cluster. Every machine must see the models and the output folder under the same paths.

Each thread of a Dask worker drives a child process of its own, so a bad model never takes the worker down. If a worker
is lost, Dask gives its jobs to another; that is safe, as an output appears whole or not at all.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from regraft.batching.jobs import Job, Outcome
from regraft.batching.workers import Limits, Worker
from regraft.core.errors import RegraftError

CONNECT_SECONDS = 10
NO_WORKERS_SECONDS = 60

_local = threading.local()


def run_on_cluster(jobs: Sequence[Job], limits: Limits, address: str) -> Iterator[tuple[Job, Outcome]]:
    try:
        import distributed
    except ImportError:
        raise RegraftError("--scheduler needs Dask", 'install the extra: pip install ".[dask]"') from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RegraftError(f"--scheduler {address}: no scheduler answers there", str(error)) from None
    with client:
        pending = {client.submit(_convert, job, limits, pure=False): job for job in jobs}
        finished, staffed = distributed.as_completed(pending, loop=client.loop), time.monotonic()
        while pending:
            if finished.has_ready():
                future = next(finished)
                yield pending.pop(future), _outcome(future)
                continue
            time.sleep(0.1)
            if client.status == "running" and _has_workers(client):
                staffed = time.monotonic()
            elif time.monotonic() - staffed > NO_WORKERS_SECONDS:
                lost = Outcome("failed", [f"the cluster had no workers for {NO_WORKERS_SECONDS} s"])
                yield from ((job, lost) for job in pending.values())
                return


def _has_workers(client: Any) -> bool:
    try:
        return bool(client.nthreads())
    except OSError:
        return False


def _outcome(future: Any) -> Outcome:
    try:
        outcome: Outcome = future.result()
    except Exception as error:  # lost too often, cancelled, or a worker without regraft
        return Outcome("failed", [f"the cluster could not run it: {type(error).__name__}: {error}"])
    return outcome


def _convert(job: Job, limits: Limits) -> Outcome:
    if getattr(_local, "limits", None) != limits:
        if hasattr(_local, "worker"):
            _local.worker.stop()
        _local.limits, _local.worker = limits, Worker(limits)
    outcome: Outcome = _local.worker.convert(job)
    return outcome
