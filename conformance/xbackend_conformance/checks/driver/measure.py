"""Measurements. They depend on the machine, so they are `info`, and `xbackend compare` judges them."""

from __future__ import annotations

import functools
import secrets
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

import numpy as np

from xbackend.plugin import Capability

from ..._check import check
from ..._verdicts import info
from ...report.report import Measurement
from ._clauses import MEASUREMENT
from ._premises import status_if_called
from ._programs import build_stamp
from ._queue import GROUP, Event, Kernel, word
from ._rig import Rig
from ._timing import busy_host, measure, seconds

LARGE_BYTES = 8 << 20

measurement = functools.partial(check, clause=MEASUREMENT, exclusive=True)


def report_times(times: Mapping[str, Measurement]) -> NoReturn:
    info(", ".join(f"{name} {time.seconds * 1e6:.0f} us" for name, time in times.items()), times)


def timed(action: Callable[[], object], control: Callable[[], object] = busy_host) -> Measurement:
    return measure(lambda: seconds(action), control)


def small_kernel(rig: Rig) -> Kernel:
    kernel = rig.kernel("churn")
    kernel.set_memory(0, rig.buffer(rig.random(GROUP * 4)).handle)
    kernel.set_value(1, word(1))
    return kernel


def transfers(rig: Rig, nbytes: int) -> dict[str, Callable[[], object]]:
    """Return a call for each kind of transfer, which enqueues it and waits for it."""
    host, queue = np.ones(nbytes, np.uint8), rig.queue()
    buffer, other = rig.buffer(host), rig.buffer(host)

    def wait(event: Event) -> None:
        rig.session.wait([event.handle])

    def map_and_unmap() -> None:
        array, event = queue.map(buffer, 0, nbytes, "r")
        wait(event)
        wait(queue.unmap(buffer, array))

    return {
        "write": lambda: wait(queue.write(buffer, 0, host)),
        "read": lambda: wait(queue.read(buffer, 0, host)),
        "copy": lambda: wait(queue.copy(other, 0, buffer, 0, nbytes)),
        "fill": lambda: wait(queue.fill(other, 0, nbytes, b"abcd")),
        **({"map": map_and_unmap} if rig.has(Capability.MAP) else {}),
    }


@measurement("driver.measure.wait_latency", "The time to enqueue a small command and wait for it.")
def wait_latency(rig: Rig) -> None:
    rig.stop_recording()
    queue, kernel = rig.queue(), small_kernel(rig)

    def finish() -> None:
        queue.launch(kernel, (GROUP,))
        queue.flush()
        queue.finish()

    actions = {
        "kernel": lambda: rig.session.wait([queue.launch(kernel, (GROUP,)).handle]),
        **transfers(rig, 256),
        "marker": lambda: rig.session.wait([queue.marker().handle]),
        "finish": finish,
    }
    report_times({name: timed(action) for name, action in actions.items()})


@measurement("driver.measure.throughput", "The time of 100 small kernels, and of a transfer of 8 MiB.")
def throughput(rig: Rig) -> None:
    rig.stop_recording()
    queue, kernel = rig.queue(), small_kernel(rig)

    def burst() -> None:
        rig.session.wait([[queue.launch(kernel, (GROUP,)) for _ in range(100)][-1].handle])

    copy_on_host = functools.partial(np.copyto, *np.ones((2, LARGE_BYTES), np.uint8))
    times = {name: timed(action, copy_on_host) for name, action in transfers(rig, LARGE_BYTES).items()}
    report_times({"kernels": timed(burst), **times})


@measurement(
    "driver.measure.callback_latency",
    "The time from setting a user event to the callback of a small kernel behind it.",
    needs=[Capability.CALLBACKS, Capability.USER_EVENTS],
)
def callback_latency(rig: Rig) -> None:
    rig.stop_recording()
    queue, kernel = rig.queue(), small_kernel(rig)

    def once() -> float:
        gate = rig.user_event()
        event = queue.launch(kernel, (GROUP,), after=[gate])
        calls = rig.watch(event, then=time.perf_counter)
        rig.flush_all()
        start = time.perf_counter()
        gate.open()
        rig.wait(event)
        status_if_called(calls)
        return float(calls.results[0] - start)

    report_times({"callback": measure(once, busy_host)})


@measurement(
    "driver.measure.copy_compute_overlap",
    "How much sooner a write and a kernel end in two queues than one after the other.",
)
def copy_compute_overlap(rig: Rig) -> None:
    rig.stop_recording()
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


@measurement(
    "driver.measure.concurrent_builds",
    "How much sooner programs are built in threads than one after another.",
    needs=[Capability.THREADS],
)
def concurrent_builds(rig: Rig) -> None:
    """Two threads can at best halve the time, so the builds that are compared must be alike and warm."""

    def build(_: int = 0) -> None:
        build_stamp(rig, secrets.randbits(32))  # not from the seed, or a driver's cache would have it

    rig.stop_recording()
    build()  # only a build that misses the driver's cache loads its compiler
    before, together, after = seconds(build), seconds(lambda: rig.together(2, build)), seconds(build)
    alone = min(before, after)
    if together < alone:
        info("the times of builds vary too much on this machine to tell")
    info(f"{2 * alone / together:.2f}x: a build takes {alone:.2f} s, and two in threads {together:.2f} s")
