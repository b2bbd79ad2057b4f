"""Measurements. They depend on the machine and its load, so their outcome is always `info`."""

from __future__ import annotations

import secrets
import statistics
import time
from collections.abc import Callable

from xbackend.plugin import Capability

from ..._check import check
from ..._verdicts import info
from ._clauses import MEASUREMENT
from ._premises import status_if_called
from ._programs import build_stamp
from ._queue import GROUP, Event, word
from ._rig import Rig


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def microseconds(samples: list[float]) -> str:
    return f"median {statistics.median(samples) * 1e6:.0f} us, best {min(samples) * 1e6:.0f} us"


@check("driver.measure.wait_latency", "The time to launch a small kernel and wait for it.", MEASUREMENT)
def wait_latency(rig: Rig) -> None:
    buffer, queue, kernel = rig.buffer(rig.random(GROUP * 4)), rig.queue(), rig.kernel("churn")
    kernel.set_memory(0, buffer.handle)
    kernel.set_value(1, word(1))
    samples = [seconds(lambda: rig.session.wait([queue.launch(kernel, (GROUP,)).handle])) for _ in range(100)]
    info(microseconds(samples))


@check(
    "driver.measure.callback_latency",
    "The time from setting a user event to the callback of a small kernel behind it.",
    MEASUREMENT,
    needs=[Capability.CALLBACKS, Capability.USER_EVENTS],
)
def callback_latency(rig: Rig) -> None:
    data, queue, samples = rig.data(), rig.queue(), []
    for _ in range(30):
        gate = rig.user_event()
        event = data.kernel(queue, [gate])
        calls = rig.watch(event, then=time.perf_counter)
        rig.flush_all()
        start = time.perf_counter()
        gate.open()
        rig.wait(event)
        status_if_called(calls)
        samples.append(calls.results[0] - start)
    info(microseconds(samples))


@check(
    "driver.measure.copy_compute_overlap",
    "How much sooner a write and a kernel end in two queues than one after the other.",
    MEASUREMENT,
)
def copy_compute_overlap(rig: Rig) -> None:
    source, target, state = rig.pinned(32 << 20), rig.empty(32 << 20), rig.buffer(rig.random(GROUP * 4))
    source[:] = 1
    copies, kernels, kernel = rig.queue(), rig.queue(), rig.kernel("churn")
    kernel.set_memory(0, state.handle)

    def write() -> Event:
        return copies.write(target, 0, source)

    def compute() -> Event:
        return kernels.launch(kernel, (GROUP,))

    def best(*commands: Callable[[], Event]) -> float:
        return min(seconds(lambda: rig.wait(*[command() for command in commands])) for _ in range(3))

    write_time = best(write)
    for rounds in (1 << power for power in range(6, 26)):  # until the kernel takes about as long
        kernel.set_value(1, word(rounds))
        if (kernel_time := best(compute)) > write_time * 0.7:
            break
    both = best(compute, write)
    info(
        f"{(write_time + kernel_time) / both:.2f}x: a 32 MiB write takes {write_time * 1e3:.1f} ms, "
        f"a kernel {kernel_time * 1e3:.1f} ms, both {both * 1e3:.1f} ms"
    )


@check(
    "driver.measure.concurrent_builds",
    "How much sooner programs are built in threads than one after another.",
    MEASUREMENT,
    needs=[Capability.THREADS],
)
def concurrent_builds(rig: Rig) -> None:
    def build(number: int) -> None:
        build_stamp(rig, secrets.randbits(32))  # not from the seed, or a driver's cache would have it

    count = 2
    rig.keep(rig.bench.program)  # the first build loads the compiler
    serial = seconds(lambda: list(map(build, range(count))))
    parallel = seconds(lambda: rig.together(count, build))
    info(f"{serial / parallel:.2f}x: {count} builds take {serial:.2f} s, in threads {parallel:.2f} s")
