"""cl_khr_command_buffer: commands that are recorded once and enqueued many times."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from xbackend_conformance.authoring import (
    GROUP,
    After,
    Queue,
    Rig,
    advance,
    check,
    command,
    expect,
    expect_refusal,
    while_busy,
)

from ...opencl._calls import CL
from ._clauses import cite
from ._command_buffers import EXTENSION, WORDS, CommandBuffer
from ._extensions import require_extension
from ._memory import NBYTES, SHAPES, Block, Layout, Modelled, Picture, Shared, in_bytes
from ._native import MIDDLE, SIZE, START, Enqueued, Native, advance_kernel

ENQUEUE = cite("clEnqueueCommandBufferKHR")
INVALID_OPERATION = "CL_INVALID_OPERATION", -59


@command("command_buffer")
class Replay(Native):
    told = str(int(CL.COMMAND_COMMAND_BUFFER_KHR))

    def prepare(self) -> None:
        self.commands = CommandBuffer(self.rig)
        self.commands.kernel(3, [self.commands.fill(START, SIZE)])
        self.commands.finalize()

    def enqueue(self, queue: Queue, after: After) -> Enqueued:
        with self.changing(self.commands.block):
            return self.commands.enqueue(after, queue)


# Each of these records one command, and returns the memory that it writes.


def _kernel(commands: CommandBuffer) -> Modelled:
    commands.kernel(3)
    return commands.block


def _copy(commands: CommandBuffer) -> Modelled:
    commands.copy(601, 6, 333)
    return commands.block


def _fill(commands: CommandBuffer) -> Modelled:
    commands.fill(START, SIZE)
    return commands.block


def _copy_rect(commands: CommandBuffer) -> Modelled:
    target, source, region = commands.block, Block(commands.rig), (5, 3, 2)
    to, start = Layout((3, 2, 1), 16, 128), Layout((1, 3, 2), 20, 160)
    places = start.origin, to.origin, region, *start[1:], *to[1:]
    commands.record("CopyBufferRect", source.buffer, target.buffer, *places)
    commands.effects.append(lambda: np.copyto(to.box(target.model, region), start.box(source.model, region)))
    return target


def _fill_image(commands: CommandBuffer) -> Modelled:
    picture, color = Picture(commands.rig, shape := SHAPES["2d"]), commands.rig.random(4)
    commands.record("FillImage", picture.image, color.astype("u4").tobytes(), shape.origin, shape.region)
    box = picture.box(shape.origin, shape.region)
    commands.effects.append(lambda: np.copyto(box, np.resize(color, box.shape)))
    return picture


def _copy_image(commands: CommandBuffer) -> Modelled:
    _, _, origin, region = shape = SHAPES["2d"]
    target, source = Picture(commands.rig, shape), Picture(commands.rig, shape)
    commands.record("CopyImage", source.image, target.image, (1, 4, 0), origin, region)
    commands.effects.append(lambda: np.copyto(target.box(origin, region), source.box((1, 4, 0), region)))
    return target


def _copy_to_image(commands: CommandBuffer) -> Modelled:
    picture, (_, _, origin, region) = Picture(commands.rig, SHAPES["2d"]), SHAPES["2d"]
    commands.record("CopyBufferToImage", commands.block.buffer, picture.image, START, origin, region)
    packed = Layout().box(commands.block.model[START:], in_bytes(region))
    commands.effects.append(lambda: np.copyto(picture.box(origin, region), packed))
    return picture


def _copy_from_image(commands: CommandBuffer) -> Modelled:
    picture, (_, _, origin, region) = Picture(commands.rig, SHAPES["2d"]), SHAPES["2d"]
    commands.record("CopyImageToBuffer", picture.image, commands.block.buffer, origin, region, START)
    packed = Layout().box(commands.block.model[START:], in_bytes(region))
    commands.effects.append(lambda: np.copyto(packed, picture.box(origin, region)))
    return commands.block


def _svm_copy(commands: CommandBuffer) -> Modelled:
    require_extension(commands.rig, EXTENSION, (0, 9, 4))
    target, source = Shared(commands.rig), Shared(commands.rig)
    commands.record("SVMMemcpy", target.array[MIDDLE], source.array[5:], SIZE)
    commands.effects.append(lambda: np.copyto(target.model[MIDDLE], source.model[5:][:SIZE]))
    return target


def _svm_fill(commands: CommandBuffer) -> Modelled:
    require_extension(commands.rig, EXTENSION, (0, 9, 4))
    target, pattern = Shared(commands.rig), commands.rig.random(8)
    commands.record("SVMMemFill", target.array[MIDDLE], pattern.tobytes(), SIZE)
    commands.effects.append(lambda: np.copyto(target.model[MIDDLE], np.resize(pattern, SIZE)))
    return target


_RECORDERS = (
    *(_kernel, _copy, _fill, _copy_rect, _svm_copy, _svm_fill),
    *(_fill_image, _copy_image, _copy_to_image, _copy_from_image),
)


@check(
    "driver.command_buffer.runs_its_command",
    "A recorded command does nothing until its command buffer is enqueued, and then acts on its range.",
    cite("Recording Commands to a Command-Buffer"),
    forms={recorder.__name__[1:]: recorder for recorder in _RECORDERS},
)
def runs_its_command(rig: Rig, recorder: Callable[[CommandBuffer], Modelled]) -> None:
    commands = CommandBuffer(rig)
    written = recorder(commands)
    commands.finalize()
    commands.queue.finish()
    written.verify()
    rig.wait(commands.enqueue())
    written.verify()


@check(
    "driver.command_buffer.keeps_order",
    "Recorded commands run in the order that an in-order queue, sync points or barriers give them.",
    cite("Command-Buffers", "clCommandBarrierWithWaitListKHR"),
    forms=["in_order", "sync_points", "barriers"],
)
def keeps_order(rig: Rig, by: str) -> None:
    commands, after = CommandBuffer(rig, out_of_order=by != "in_order"), list[int]()
    for number in range(24):
        recorder, arguments = [
            (commands.kernel, (number,)),
            (commands.copy, (512 + 8 * number, 4 * number, 100)),
            (commands.fill, (4 * number, 16)),
        ][number % 3]
        point = recorder(*arguments, after)  # type: ignore[operator]
        after = [point] if by == "sync_points" else []
        if by == "barriers":
            commands.record("BarrierWithWaitList")
    commands.finalize()
    commands.run()


@check(
    "driver.command_buffer.replays_on_new_data",
    "A command buffer can be enqueued again once it is complete, and works on what memory holds by then.",
    ENQUEUE,
)
def replays_on_new_data(rig: Rig) -> None:
    commands = CommandBuffer(rig)
    commands.kernel(3, [commands.copy(512, 0, 256)])
    commands.finalize()
    block = commands.block
    for _ in range(5):
        block.model[:256] = source = rig.random(256)
        commands.queue.write(block.buffer, 0, source)
        commands.run()


@check(
    "driver.command_buffer.takes_its_turn",
    "In an in-order queue, each enqueue of a command buffer runs whole, between its neighbours.",
    ENQUEUE,
)
def takes_its_turn(rig: Rig) -> None:
    # Since 0.9.8, enqueues that are ordered among themselves are no simultaneous use.
    commands = CommandBuffer(rig, simultaneous=require_extension(rig, EXTENSION) < (0, 9, 8))
    commands.kernel(5, [commands.kernel(3)])
    commands.finalize()
    block, kernel, gate = commands.block, advance_kernel(rig, commands.block.buffer, 7), rig.gate()
    for after in [gate], [], []:
        commands.cl.clEnqueueNDRangeKernel(commands.queue, kernel, 1, None, (WORDS,), (GROUP,), after)
        advance(block.model, block.model, 7)
        last = commands.enqueue()
    gate.expect_holds(last)
    gate.open()
    rig.wait(last)
    block.verify()


@check(
    "driver.command_buffer.arguments_captured",
    "A recorded kernel keeps its arguments, though the kernel object is then changed and released.",
    cite("clCommandNDRangeKernelKHR"),
)
def arguments_captured(rig: Rig) -> None:
    require_extension(rig, EXTENSION, (0, 9, 4))  # the first version's text left this open
    commands, after = CommandBuffer(rig), list[int]()
    kernel = advance_kernel(rig, commands.block.buffer, 3)
    for key in (3, 5):
        after = [commands.kernel(key, after, kernel)]
        commands.cl.clSetKernelArg(kernel, 4, np.uint32(key + 2).tobytes())
    commands.finalize()
    commands.cl.clReleaseKernel(kernel)
    commands.run()


@check(
    "driver.command_buffer.released_in_flight",
    "A command buffer that is released while it is pending still runs.",
    cite("clReleaseCommandBufferKHR"),
)
def released_in_flight(rig: Rig) -> None:
    def attempt(queue: Queue) -> bool:
        event = (commands := spares.pop()).enqueue(queue=queue)
        commands.cl.clReleaseCommandBufferKHR(commands.handle)
        was_pending = not event.ended()
        rig.wait(event)
        commands.block.verify()
        return was_pending

    spares = [CommandBuffer(rig) for _ in range(4)]
    for each in spares:
        each.kernel(3, [each.fill(0, NBYTES // 2)])
        each.finalize()
    while_busy(rig, attempt, quick_first=False)


@check(
    "driver.command_buffer.records_or_runs",
    "A command buffer takes commands only before it is finalized, and can be enqueued only afterwards.",
    cite("Command-Buffer Lifecycle"),
)
def records_or_runs(rig: Rig) -> None:
    def expect_state(wanted: int) -> None:
        state = commands.cl.clGetCommandBufferInfoKHR(commands.handle, CL.COMMAND_BUFFER_STATE_KHR)
        expect(state == wanted, f"the state {wanted!r}", f"it is {state}")

    commands = CommandBuffer(rig)
    commands.kernel(3)
    expect_state(CL.COMMAND_BUFFER_STATE_RECORDING_KHR)
    with expect_refusal("an enqueue before finalizing", *INVALID_OPERATION):
        commands.enqueue()
    commands.finalize()
    expect_state(CL.COMMAND_BUFFER_STATE_EXECUTABLE_KHR)
    with expect_refusal("a command after finalizing", *INVALID_OPERATION):
        commands.record("FillBuffer", commands.block.buffer, b"\0", 0, NBYTES)
    commands.run()
