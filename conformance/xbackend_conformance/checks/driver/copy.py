"""Asynchronous reads, writes and copies."""

from __future__ import annotations

import functools
import itertools

import numpy as np

from xbackend.plugin import Bytes, Capability

from ..._check import check
from ..._verdicts import eventually, expect, expect_equal, info
from ._clauses import NON_BLOCKING, TRANSFER
from ._premises import require_pending
from ._queue import After, Buffer, Event, Queue
from ._rig import Rig

DIRECTIONS = ("write_pageable", "write_pinned", "read_pageable", "read_pinned", "device_to_device")
ODD_SIZES = (1, 2, 3, 5, 7, 8, 15, 17, 31, 63, 64, 65, 127, 255, 257, 1023, 4095, 4096, 4097, 65535, 65537)
GUARD = 64


class Transfer:
    """A source and a target with different contents, and a model of what the target should hold."""

    def __init__(self, rig: Rig, direction: str, nbytes: int) -> None:
        self._rig = rig
        rig.tested.add(f"driver.setup.{direction.partition('_')[0]}")
        self._contents = rig.random(nbytes)
        self._model = ~self._contents
        self._source = self._place(self._contents, direction.startswith("write"), direction)
        self._target = self._place(self._model, direction.startswith("read"), direction)

    def _place(self, contents: Bytes, on_host: bool, direction: str) -> Buffer | Bytes:
        if not on_host:
            return self._rig.buffer(contents)
        array = self._rig.pinned(contents.size) if direction.endswith("pinned") else np.empty_like(contents)
        array[:] = contents
        return array

    def run(self, queue: Queue, to: int, start: int, nbytes: int, after: After = ()) -> Event:
        source, target = self._source, self._target
        self._model[to : to + nbytes] = self._contents[start : start + nbytes]
        if not isinstance(target, Buffer):
            assert isinstance(source, Buffer)
            return queue.read(source, start, target[to : to + nbytes], after)
        if isinstance(source, Buffer):
            return queue.copy(target, to, source, start, nbytes, after)
        return queue.write(target, to, source[start : start + nbytes], after)

    def verify(self, what: str) -> None:
        """Fail unless the range has arrived, and no other byte on either side has changed."""
        for side, wanted, name in (
            (self._target, self._model, "target"),
            (self._source, self._contents, "source"),
        ):
            seen = self._rig.contents(side) if isinstance(side, Buffer) else side
            expect_equal(seen, wanted, f"the {name}, after {what},")


def transfer_between_guards(rig: Rig, direction: str, nbytes: int, to: int = GUARD, start: int = 0) -> None:
    transfer = Transfer(rig, direction, max(to, start) + nbytes + GUARD)
    rig.wait(transfer.run(rig.queue(), to, start, nbytes))
    transfer.verify(f"moving {nbytes} bytes from offset {start} to offset {to}")


@check(
    "driver.copy.odd_sizes",
    "A transfer of any size from 1 byte up moves exactly its bytes.",
    TRANSFER,
    forms=DIRECTIONS,
)
def odd_sizes(rig: Rig, direction: str) -> None:
    for nbytes in ODD_SIZES:
        transfer_between_guards(rig, direction, nbytes)


@check(
    "driver.copy.odd_offsets",
    "A transfer between any two offsets moves exactly its bytes.",
    TRANSFER,
    forms=DIRECTIONS,
)
def odd_offsets(rig: Rig, direction: str) -> None:
    queue = rig.queue()
    for to, start in itertools.product((0, 1, 6, 4093), (0, 3, 12, 4097)):
        transfer = Transfer(rig, direction, 9000)
        rig.wait(transfer.run(queue, to, start, 4100))
        transfer.verify(f"moving 4100 bytes from offset {start} to offset {to}")


@check(
    "driver.copy.large",
    "A transfer of 64 MiB, and one of just over 1 MiB, moves exactly its bytes.",
    TRANSFER,
    forms=DIRECTIONS,
)
def large(rig: Rig, direction: str) -> None:
    transfer_between_guards(rig, direction, (1 << 20) + 13, start=5)
    transfer_between_guards(rig, direction, 64 << 20)


@check(
    "driver.copy.last_byte",
    "A transfer can reach the last byte of a buffer whose size is odd.",
    TRANSFER,
    forms=DIRECTIONS,
)
def last_byte(rig: Rig, direction: str) -> None:
    for total, nbytes in (1, 1), (4099, 1), (4099, 4099):
        transfer = Transfer(rig, direction, total)
        rig.wait(transfer.run(rig.queue(), total - nbytes, total - nbytes, nbytes))
        transfer.verify(f"moving the last {nbytes} of {total} bytes")


@check(
    "driver.copy.returns_early",
    "The call that enqueues a transfer returns while the transfer is held back.",
    NON_BLOCKING,
    forms=DIRECTIONS,
    needs=[Capability.THREADS],
)
def returns_early(rig: Rig, direction: str) -> None:
    for nbytes in (256, 4 << 20):
        transfer, queue, gate = Transfer(rig, direction, nbytes), rig.queue(), rig.gate()
        call = rig.start(functools.partial(transfer.run, queue, 0, 0, nbytes, [gate]))
        expect(eventually(call.done), f"the call for {nbytes} bytes to return", "it blocks")
        gate.expect_holds(call.result())
        gate.open()
        rig.wait(call.result())
        transfer.verify("the held transfer")


@check(
    "driver.copy.adjacent_ranges_in_flight",
    "Many small transfers to adjacent ranges, all pending at once, don't disturb each other.",
    TRANSFER,
    forms=DIRECTIONS,
)
def adjacent_ranges_in_flight(rig: Rig, direction: str) -> None:
    transfer, queue, gate = Transfer(rig, direction, 7 * 150), rig.queue(), rig.gate()
    pieces = enumerate(rig.rng.permutation(150).tolist())
    events = [transfer.run(queue, 7 * to, 7 * start, 7, [gate]) for start, to in pieces]
    require_pending(events[0])
    gate.open()
    rig.wait(*events)
    transfer.verify("150 transfers of 7 bytes")


@check(
    "driver.copy.all_directions_at_once",
    "Transfers in every direction, released together in separate queues, each move their own bytes.",
    TRANSFER,
)
def all_directions_at_once(rig: Rig) -> None:
    nbytes = 2 << 20
    transfers, gate = {direction: Transfer(rig, direction, nbytes) for direction in DIRECTIONS}, rig.gate()
    events = [transfer.run(rig.queue(), 0, 0, nbytes, [gate]) for transfer in transfers.values()]
    require_pending(*events)
    gate.open()
    rig.wait(*events)
    for direction, transfer in transfers.items():
        transfer.verify(direction)


@check(
    "driver.copy.within_one_buffer",
    "A copy between two ranges of one buffer works in both directions, also where they touch.",
    TRANSFER,
)
def within_one_buffer(rig: Rig) -> None:
    model, queue = rig.random(1000), rig.queue()
    buffer = rig.buffer(model.copy())
    for to, start, nbytes in (301, 0, 301), (5, 600, 399), (0, 1, 1):
        rig.wait(queue.copy(buffer, to, buffer, start, nbytes))
        model[to : to + nbytes] = model[start : start + nbytes]
        expect_equal(rig.contents(buffer), model, f"the buffer, after a copy from {start} to {to},")


@check(
    "driver.copy.source_reusable_after_write",
    "Once a write is complete, changing its host memory does not change the buffer.",
    TRANSFER,
    forms=["pageable", "pinned"],
)
def source_reusable_after_write(rig: Rig, memory: str) -> None:
    wanted = rig.random(1 << 18)
    buffer, source = rig.empty(wanted.size), rig.pinned(wanted.size) if memory == "pinned" else wanted.copy()
    source[:] = wanted
    rig.wait(rig.queue().write(buffer, 0, source))
    rig.store(source, 0)
    expect_equal(rig.contents(buffer), wanted, "the buffer")


@check(
    "driver.copy.pipeline",
    "A write, a copy and a read in three queues, joined by events, carry the data through.",
    TRANSFER,
)
def pipeline(rig: Rig) -> None:
    nbytes = 1 << 18
    source, target, first, second = (
        rig.pinned(nbytes),
        rig.pinned(nbytes),
        rig.empty(nbytes),
        rig.empty(nbytes),
    )
    source[:] = rig.random(nbytes)
    target[:] = ~source
    gate = rig.gate()
    written = rig.queue().write(first, 0, source, [gate])
    copied = rig.queue().copy(second, 0, first, 0, nbytes, [written])
    read = rig.queue().read(second, 0, target, [copied])
    gate.expect_holds(read)
    gate.open()
    rig.wait(read)
    expect_equal(target, source, "the host memory")


@check(
    "driver.copy.when_source_is_taken",
    "A write may take its host memory at any time between the call and its completion.",
    TRANSFER,
)
def when_source_is_taken(rig: Rig) -> None:
    source, buffer, gate = np.zeros(256, np.uint8), rig.empty(256), rig.gate()
    event = rig.queue().write(buffer, 0, source, [gate])
    gate.settle(event)
    require_pending(event)
    rig.store(source, 1)
    gate.open()
    rig.wait(event)
    moment = "when it ran" if rig.contents(buffer).all() else "early"
    info(f"a held write of 256 pageable bytes took them {moment}")
