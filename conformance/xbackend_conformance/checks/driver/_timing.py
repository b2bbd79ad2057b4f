"""Times an operation in turn with a control, so that a busy machine is not taken for a slow driver."""

from __future__ import annotations

import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ...report.report import Measurement

_ROUNDS, _LEAST_ROUNDS, _SECONDS = 60, 8, 0.25


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@contextlib.contextmanager
def run_queue_clock(threads: str = "*") -> Iterator[Callable[[], float]]:
    """Give a clock that runs while threads of this process wait for a core. Without Linux it stands still.

    It follows the existing threads whose ids match a pattern, and each waiting thread adds its own time.
    """
    with contextlib.ExitStack() as stack:
        files = []
        for path in Path("/proc/self/task").glob(f"{threads}/schedstat"):
            with contextlib.suppress(OSError):
                files.append(stack.enter_context(path.open("rb", buffering=0)).fileno())
        waited = dict.fromkeys(files, 0)

        def clock() -> float:
            for file in files:
                with contextlib.suppress(OSError, IndexError):  # its thread has ended
                    waited[file] = int(os.pread(file, 128, 0).split()[1])
            return sum(waited.values()) / 1e9

        yield clock


def measure(action: Callable[[], float], control: Callable[[], object]) -> Measurement:
    """Repeat an action that returns its own time, and a control that does like work on the host."""
    action()  # a driver may compile, allocate or start threads the first time
    samples: list[tuple[float, float]] = []
    controls, start = [], time.monotonic()
    with run_queue_clock() as waited:
        while len(samples) < (_ROUNDS if time.monotonic() - start < _SECONDS else _LEAST_ROUNDS):
            before = waited()
            samples.append((action(), waited() - before))
            controls.append(seconds(control))
    # Load only ever adds time, so the quick samples show the driver's share: take the tenth percentile.
    quick = sorted(samples)[: len(samples) // 10 + 1]
    values = quick[-1][0], sorted(controls)[len(quick) - 1], statistics.median(delay for _, delay in quick)
    return Measurement(*(round(value, 7) for value in values))


def busy_host() -> None:
    """A control for small commands: some computing, and a turn through the scheduler."""
    sum(range(1000))
    time.sleep(0)
