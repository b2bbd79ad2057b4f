"""Streams: their events, their host functions, their allocations and the default one."""

from __future__ import annotations

import time

from xbackend_conformance.authoring import Rig, check, expect_equal, require_pending

from ._native import address, call, cite, enqueue, expect_result, host_function, stream

RECORD = cite("cuEventRecord")
NOT_READY = "CUDA_ERROR_NOT_READY"
_BLOCKING, _LEGACY_STREAM, _TIMED, _UNTIMED = 0, 1, 0, 2


@check(
    "driver.stream.wait_ignores_later_record",
    "A stream waits for what an event stood for at the call, though the event is recorded again.",
    RECORD,
)
def wait_ignores_later_record(rig: Rig) -> None:
    data, held, waiting, idle, gate = rig.data(), rig.queue(), rig.queue(), rig.queue(), rig.gate()
    event = call(rig, "cuEventCreate", _UNTIMED)
    data.kernel(held, [gate])
    call(rig, "cuEventRecord", event, stream(rig, held))
    call(rig, "cuStreamWaitEvent", stream(rig, waiting), event, 0)
    call(rig, "cuEventRecord", event, stream(rig, idle))
    gate.expect_holds(later := data.kernel(waiting))
    gate.open()
    rig.wait(later)
    data.verify()


@check("driver.stream.unrecorded_event", "An event that was never recorded is complete.", RECORD)
def unrecorded_event(rig: Rig) -> None:
    data, queue, event = rig.data(), rig.queue(), call(rig, "cuEventCreate", _UNTIMED)
    expect_result(rig, "CUDA_SUCCESS", "for a new event", "cuEventQuery", event)
    call(rig, "cuStreamWaitEvent", stream(rig, queue), event, 0)
    rig.wait(data.kernel(queue))
    data.verify()


@check(
    "driver.stream.query_and_synchronize",
    "A stream is not ready, and synchronizing it blocks, until its commands have run.",
    cite("cuStreamQuery and cuStreamSynchronize"),
)
def query_and_synchronize(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(), rig.gate()
    data.kernel(queue, [gate])
    expect_result(rig, NOT_READY, "for a held stream", "cuStreamQuery", native := stream(rig, queue))
    gate.expect_blocks(lambda: call(rig, "cuStreamSynchronize", native), "cuStreamSynchronize")
    expect_result(rig, "CUDA_SUCCESS", "after cuStreamSynchronize", "cuStreamQuery", native)
    data.verify()


@check(
    "driver.stream.no_time_while_pending",
    "The time between two events is not ready until both are complete.",
    cite("cuEventElapsedTime"),
)
def no_time_while_pending(rig: Rig) -> None:
    queue, gate, events = rig.queue(), rig.gate(), [call(rig, "cuEventCreate", _TIMED) for _ in range(2)]
    call(rig, "cuEventRecord", events[0], stream(rig, queue))
    last = enqueue(rig, queue, "cuEventRecord", events[1], stream(rig, queue), after=[gate])
    expect_result(rig, NOT_READY, "while the second event is held", "cuEventElapsedTime", *events)
    gate.open()
    rig.wait(last)
    expect_result(rig, "CUDA_SUCCESS", "for complete events", "cuEventElapsedTime", *events)


@check(
    "driver.stream.host_function_holds_back",
    "A stream's later commands wait until a host function has returned.",
    cite("cuLaunchHostFunc"),
)
def host_function_holds_back(rig: Rig) -> None:
    data, queue, gate = rig.data(), rig.queue(), rig.gate()

    def until_gate_opens() -> None:
        while not gate.ended():  # which reads a word of memory, and makes no call of CUDA's
            time.sleep(0.001)

    host_function(rig, queue, until_gate_opens)
    gate.expect_holds(later := data.kernel(queue))
    gate.open()
    rig.wait(later)
    data.verify()


@check(
    "driver.stream.default_takes_turns",
    "The legacy default stream and a blocking stream each wait for the other's earlier commands.",
    cite("Stream synchronization behavior"),
    forms=["default_first", "default_second"],
)
def default_takes_turns(rig: Rig, order: str) -> None:
    data, before, after, gate = rig.data(), rig.queue(), rig.queue(), rig.gate()
    streams = [_LEGACY_STREAM, call(rig, "cuStreamCreate", _BLOCKING)]
    first, second = streams if order == "default_first" else streams[::-1]
    held = rig.keep(rig.interop.export("event", data.kernel(before, [gate]).handle))
    call(rig, "cuStreamWaitEvent", first, held, 0)
    for value, native in enumerate([first, second]):
        call(rig, "cuMemsetD8Async", address(rig, data.buffer), value, 16 >> value, native)
        data.model[: 16 >> value] = value
    call(rig, "cuEventRecord", done := call(rig, "cuEventCreate", _UNTIMED), second)
    gate.expect_holds(last := enqueue(rig, after, "cuStreamWaitEvent", stream(rig, after), done, 0))
    gate.open()
    rig.wait(last)
    call(rig, "cuStreamDestroy", streams[1])
    data.verify()


@check(
    "driver.stream.freed_memory_is_not_reused_early",
    "Memory that a stream frees keeps its contents for that stream's earlier commands.",
    cite("cuMemAllocAsync and cuMemFreeAsync"),
)
def freed_memory_is_not_reused_early(rig: Rig) -> None:
    nbytes = 1 << 20
    target, queue, other = rig.buffer(rig.random(nbytes)), rig.queue(), rig.queue()
    ours, theirs = stream(rig, queue), stream(rig, other)
    memory = call(rig, "cuMemAllocAsync", nbytes, ours)
    rig.wait(enqueue(rig, queue, "cuMemsetD8Async", memory, 1, nbytes, ours))
    gate = rig.gate()
    copied = enqueue(
        rig, queue, "cuMemcpyDtoDAsync", address(rig, target), memory, nbytes, ours, after=[gate]
    )
    call(rig, "cuMemFreeAsync", memory, ours)
    call(rig, "cuMemsetD8Async", again := call(rig, "cuMemAllocAsync", nbytes, theirs), 2, nbytes, theirs)
    gate.settle(freed := enqueue(rig, other, "cuMemFreeAsync", again, theirs))
    require_pending(copied)
    gate.open()
    rig.wait(copied, freed)
    expect_equal(rig.contents(target), 1, "the copy of the freed memory")
