"""Kernel arguments and ranges, as far as asynchronous launches depend on them."""

from __future__ import annotations

import math
import struct

import numpy as np

from xbackend.plugin import Size

from ..._check import check
from ..._verdicts import expect_equal
from ._clauses import ARGUMENTS, RANGE, RELEASE_KERNEL, VIEW
from ._data import NBYTES, WORDS, advance, set_advance
from ._premises import require_pending, while_busy
from ._queue import GROUP, Buffer, Kernel, Queue, word
from ._rig import Rig


@check(
    "driver.kernel.arguments_captured",
    "A pending launch keeps the arguments that it was enqueued with.",
    ARGUMENTS,
)
def arguments_captured(rig: Rig) -> None:
    models = [rig.random(NBYTES) for _ in range(4)]
    buffers = [rig.buffer(model.copy()) for model in models]
    spare = rig.buffer(rig.random(NBYTES))
    kernel, queue, gate = rig.kernel("advance"), rig.queue(), rig.gate()
    for key, (buffer, model) in enumerate(zip(buffers, models, strict=True)):
        queue.launch(set_advance(kernel, buffer, 0, buffer, 0, key), (WORDS,), after=[gate])
        advance(model, model, key)
    # A further launch, so that the fourth one's arguments are replaced too.
    last = queue.launch(set_advance(kernel, spare, 0, spare, 0, 99), (WORDS,), after=[gate])
    require_pending(last)
    gate.open()
    rig.wait(last)
    expect_equal([rig.contents(buffer) for buffer in buffers], models, "the four buffers")


@check(
    "driver.kernel.arguments_persist",
    "An argument keeps its value for later launches, until it is set again.",
    ARGUMENTS,
)
def arguments_persist(rig: Rig) -> None:
    model, queue = rig.random(NBYTES), rig.queue()
    buffer = rig.buffer(model.copy())
    kernel = set_advance(rig.kernel("advance"), buffer, 0, buffer, 0, 3)
    for key in (3, 5):
        for _ in range(2):
            rig.wait(queue.launch(kernel, (WORDS,)))
            advance(model, model, key)
        kernel.set_value(4, word(5))
    expect_equal(rig.contents(buffer), model, "the buffer")


@check(
    "driver.kernel.objects_are_independent",
    "Two objects for one kernel each have their own arguments.",
    ARGUMENTS,
)
def objects_are_independent(rig: Rig) -> None:
    model, queue = rig.random(NBYTES), rig.queue()
    buffer = rig.buffer(model.copy())
    kernels = {key: set_advance(rig.kernel("advance"), buffer, 0, buffer, 0, key) for key in (3, 5)}
    for key in (3, 5, 3):
        rig.wait(queue.launch(kernels[key], (WORDS,)))
        advance(model, model, key)
    expect_equal(rig.contents(buffer), model, "the buffer")


@check(
    "driver.kernel.released_in_flight",
    "Launches still run after their kernel object is released.",
    RELEASE_KERNEL,
)
def released_in_flight(rig: Rig) -> None:
    buffer = rig.buffer((model := rig.random(NBYTES)).copy())

    def attempt(queue: Queue) -> bool:
        kernel = set_advance(
            Kernel(rig.session.kernel(rig.bench.program, "advance")), buffer, 0, buffer, 0, 3
        )
        events = [queue.launch(kernel, (WORDS,)) for _ in range(10)]
        pending = not events[-1].ended()
        del kernel
        for _ in events:
            advance(model, model, 3)
        rig.wait(*events)
        expect_equal(rig.contents(buffer), model, "the buffer")
        return pending

    while_busy(rig, attempt)


@check(
    "driver.kernel.value_arguments", "Value arguments of 1, 2, 4, 8 and 16 bytes reach the kernel.", ARGUMENTS
)
def value_arguments(rig: Rig) -> None:
    values = [rig.random(size).tobytes() for size in (1, 2, 4, 8, 16)]
    buffer, kernel = rig.buffer(rig.random(36)), rig.kernel("echo")
    kernel.set_memory(0, buffer.handle)
    for index, value in enumerate(values, 1):
        kernel.set_value(index, value)
    rig.wait(rig.queue().launch(kernel, (1,), (1,)))
    expect_equal(rig.contents(buffer).view(np.uint32), struct.unpack("=BH7I", b"".join(values)), "the echo")


@check(
    "driver.kernel.covers_its_range",
    "Each work-item of a range runs once, with its own ids.",
    RANGE,
    forms={"1d": (67,), "2d": (5, 3), "3d": (3, 5, 2)},
)
def covers_its_range(rig: Rig, size: Size) -> None:
    model = np.zeros(math.prod(size) + 16, np.uint32)
    buffer, kernel = rig.buffer(model.view(np.uint8).copy()), rig.kernel("locate")
    kernel.set_memory(0, buffer.handle)
    rig.wait(rig.queue().launch(kernel, size, None))
    k, j, i = np.indices((1, 1, *size[::-1])[-3:])
    model[:-16] = (1 + i + 100 * j + 10000 * k).ravel()
    expect_equal(rig.contents(buffer).view(np.uint32), model, "the buffer")


@check("driver.kernel.long_loop", "A loop of 100,000 iterations runs to its end.", RANGE)
def long_loop(rig: Rig) -> None:
    source = "kernel void add_up(global uint *x) { for (uint k = 0; k < x[0]; k++) x[1] += x[2 + k % 2]; }"
    program = rig.keep(rig.bench.build(source))
    kernel = rig.keep(Kernel(rig.session.kernel(program, "add_up")))
    buffer = rig.buffer(np.array([100_000, 0, 1, 1], np.uint32).view(np.uint8))
    kernel.set_memory(0, buffer.handle)
    rig.wait(rig.queue().launch(kernel, (1,), (1,)))
    expect_equal(rig.contents(buffer).view(np.uint32), [100_000, 100_000, 1, 1], "the buffer")


@check(
    "driver.kernel.local_memory",
    "The work-items of a group share a local argument, and no other group does.",
    RANGE,
)
def local_memory(rig: Rig) -> None:
    contents = rig.random(GROUP * 4 * 64)
    buffer, kernel = rig.buffer(contents), rig.kernel("reverse_groups")
    kernel.set_memory(0, buffer.handle)
    kernel.set_local(1, GROUP * 4)
    rig.wait(rig.queue().launch(kernel, (GROUP * 64,)))
    wanted = contents.view(np.uint32).reshape(-1, GROUP)[:, ::-1].ravel()
    expect_equal(rig.contents(buffer).view(np.uint32), wanted, "the buffer")


@check(
    "driver.kernel.writes_through_view",
    "What a kernel writes to a part of a buffer appears there in the whole buffer.",
    VIEW,
)
def writes_through_view(rig: Rig) -> None:
    offset = max(rig.device.view_alignment, 64) * 3
    model = rig.random(offset + NBYTES + 64)
    buffer = rig.buffer(model.copy())
    view = rig.keep(Buffer(rig.session.view(buffer.handle, offset, NBYTES), NBYTES))
    rig.wait(rig.queue().launch(set_advance(rig.kernel("advance"), view, 0, view, 0, 3), (WORDS,)))
    advance(part := model[offset:][:NBYTES], part, 3)
    expect_equal(rig.contents(buffer), model, "the whole buffer")
