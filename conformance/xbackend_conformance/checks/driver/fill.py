"""Fills."""

from __future__ import annotations

import numpy as np

from ..._check import check
from ..._verdicts import expect_equal
from ._clauses import FILL
from ._premises import require_pending
from ._rig import Rig

PATTERN_SIZES = (1, 2, 4, 8, 16)


def fill_between_guards(rig: Rig, size: int, skip: int, count: int) -> None:
    model, pattern = rig.random((skip + count + 5) * size), rig.random(size)
    buffer = rig.buffer(model.copy())
    rig.wait(rig.queue().fill(buffer, skip * size, count * size, pattern.tobytes()))
    model[skip * size :][: count * size] = np.tile(pattern, count)
    expect_equal(rig.contents(buffer), model, f"the buffer, after {count} patterns at offset {skip * size},")


@check(
    "driver.fill.exact_range",
    "A fill repeats its pattern over its range, and changes no other byte.",
    FILL,
    forms=PATTERN_SIZES,
)
def exact_range(rig: Rig, size: int) -> None:
    for skip, count in (0, 1), (1, 1), (3, 7), (0, 256), (17, 4099):
        fill_between_guards(rig, size, skip, count)


@check("driver.fill.large", "A fill of just over 16 MiB reaches its last byte, and no further.", FILL)
def large(rig: Rig) -> None:
    fill_between_guards(rig, 16, 1, (1 << 20) + 3)


@check(
    "driver.fill.uniform_patterns",
    "Patterns of all zeros, all ones, or with one byte set are filled like any other.",
    FILL,
)
def uniform_patterns(rig: Rig) -> None:
    queue = rig.queue()
    for size in PATTERN_SIZES:
        for pattern in bytes(size), b"\xff" * size, bytes(size - 1) + b"\x80", b"\x01" + bytes(size - 1):
            buffer, wanted = rig.buffer(rig.random(size * 32)), np.frombuffer(pattern * 32, np.uint8)
            rig.wait(queue.fill(buffer, 0, buffer.nbytes, pattern))
            expect_equal(rig.contents(buffer), wanted, f"the buffer, after a fill with {pattern.hex()},")


@check(
    "driver.fill.pattern_captured",
    "Each pending fill keeps its own pattern, though the memory that held it is reused.",
    FILL,
)
def pattern_captured(rig: Rig) -> None:
    patterns = rig.random(20 * 8).reshape(20, 8)
    buffer, queue, gate = rig.buffer(rig.random(20 * 32)), rig.queue(), rig.gate()
    events = [queue.fill(buffer, 32 * i, 32, pattern.tobytes(), [gate]) for i, pattern in enumerate(patterns)]
    require_pending(events[0])
    gate.open()
    rig.wait(*events)
    expect_equal(rig.contents(buffer), np.tile(patterns, 4).ravel(), "the buffer")
