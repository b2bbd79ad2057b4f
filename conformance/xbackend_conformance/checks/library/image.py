"""The rules, for images: the driver's own where it has them, and otherwise those kept in buffers."""

from __future__ import annotations

import asyncio
import concurrent.futures
import gc
import threading
import weakref
from collections.abc import Callable

import numpy as np

import xbackend as xb

from ..._check import check, design_rule
from ..._scripts import run_script
from ..._verdicts import expect, expect_equal, expect_raises
from ._common import Issued, N, Planted, Words, expect_failure, expect_held, failed_event, ramp

SHAPE = (N // 32, 32)
SOURCE = """
kernel void step_image(read_only image2d_t x, write_only image2d_t y, sampler_t sampler, uint k) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imageui(y, at, read_imageui(x, sampler, at + (int2)(1, 0)) * 31u + k);
}
"""
COMMANDS = ("launch", "upload", "download", "copy", "overlap", "from_buffer", "to_buffer", "fill", "graph")


def plane(start: int = 1) -> Words:
    return ramp(start).reshape(SHAPE)


def stepped(x: Words, k: int) -> Words:
    """What `step_image` leaves in y."""
    result: Words = np.pad(x[:, 1:], ((0, 0), (0, 1))) * np.uint32(31) + np.uint32(k)
    return result


def stepper(ctx: xb.Context, **access: str) -> Callable[..., xb.Event]:
    """Launches `step_image(x, y, k)` over all of y."""
    kernel = ctx.program(SOURCE)["step_image"].with_access(**access)  # type: ignore[arg-type]
    sampler = xb.Sampler(addressing="clamp")
    return lambda x, y, k, **options: kernel(x, y, sampler, k, **{"global_size": SHAPE[::-1], **options})


def issue(ctx: xb.Context, kind: str, wait_for: list[xb.Event]) -> Issued:
    """Enqueue one command of a kind in `COMMANDS`."""
    queue, old, new = ctx.queue, plane(1), plane(1000)
    source, wanted = ctx.to_image(new), new
    target: xb.Image | xb.Buffer = ctx.to_device(old) if kind == "to_buffer" else ctx.to_image(old)
    if kind == "download":
        host = old.copy()
        return Issued(queue.copy(host, source, wait_for=wait_for), host.copy, new, old)
    if kind == "launch":
        event, wanted = stepper(ctx)(source, target, 5, wait_for=wait_for), stepped(new, 5)
    elif kind == "fill":
        event, wanted = queue.fill(target, 9, wait_for=wait_for), np.full(SHAPE, 9, np.uint32)
    elif kind == "overlap":
        event, wanted = queue.copy(target[1:], target[:-1], wait_for=wait_for), np.vstack([old[:1], old[:-1]])
    elif kind == "graph":
        with queue.record() as graph:
            queue.fill(target, 0)
            queue.copy(target, source)
        event = graph.launch(wait_for=wait_for)
    else:
        origin = new if kind == "upload" else ctx.to_device(new) if kind == "from_buffer" else source
        event = queue.copy(target, origin, wait_for=wait_for)

    def accepted() -> Words:
        target.clear_error()
        return target.get()

    return Issued(event, accepted, wanted, old)


@check(
    "library.image.order",
    "A chain of images that hops between queues gives the sequential result.",
    design_rule(1),
)
def order(ctx: xb.Context) -> None:
    queues, step = [ctx.create_queue(out_of_order=bool(n % 2)) for n in range(3)], stepper(ctx)
    model, between = plane(), ctx.empty(SHAPE, "u4")
    x, y = ctx.to_image(model), ctx.empty_image(SHAPE, "u4")
    for k in range(30):
        step(x, y, k, queue=queues[k % 3])
        queues[k // 2 % 3].copy(between, y)
        queues[k // 3 % 3].copy(x, between)
        model = stepped(model, k)
    expect_equal(x.get(), model, "the image")


@check(
    "library.image.readers_and_writer",
    "Readers of an image pass a held reader; a writer waits for it.",
    design_rule(1),
)
def readers_and_writer(ctx: xb.Context) -> None:
    gate, step, x = ctx.user_event(), stepper(ctx), ctx.to_image(plane())
    first, second = ctx.empty_image(SHAPE, "u4"), ctx.empty_image(SHAPE, "u4")
    step(x, first, 1, queue=ctx.create_queue(), wait_for=[gate])
    step(x, second, 2).wait()
    expect_held(ctx, step(second, x, 3), first.get_async()[1])
    gate.complete()
    expect_equal([first.get(), x.get()], [stepped(plane(), 1), stepped(stepped(plane(), 2), 3)], "the images")


@check("library.image.disjoint_rows", "Regions in different rows don't wait for each other.", design_rule(1))
def disjoint_rows(ctx: xb.Context) -> None:
    gate, image = ctx.user_event(), ctx.to_image(plane())
    ctx.queue.fill(image[:2], 1, wait_for=[gate])
    ctx.create_queue().fill(image[2:, 3:], 2).wait()
    expect_held(ctx, image[1:3, 5].get_async()[1])
    gate.complete()
    expect_equal(image[1:3, 5].get(), [1, 2], "a column across both regions")


@check(
    "library.image.lifetime",
    "Pending work keeps a dropped or freed image, and then lets go of its array.",
    design_rule(2),
)
def lifetime(ctx: xb.Context) -> None:
    gate, host, result = ctx.user_event(), plane().copy(), np.zeros(SHAPE, "u4")
    x, y, uploaded = ctx.empty_image(SHAPE, "u4"), ctx.empty_image(SHAPE, "u4"), weakref.ref(host)
    ctx.queue.copy(x, host, wait_for=[gate])
    stepper(ctx)(x, y, 1)
    done = ctx.queue.copy(result, y)
    y.free()
    with expect_raises(xb.ClosedError):
        y.get()
    del x, y, host
    gc.collect()
    others = [ctx.to_image(plane(7000)) for _ in range(3)]
    gate.complete()
    done.wait()
    expect_equal(
        [result, others[0].get()], [stepped(plane(), 1), plane(7000)], "the result and a newer image"
    )
    ctx.close()
    gc.collect()
    expect(uploaded() is None, "the uploaded array to be released", "a reference to it")


@check("library.image.held", "A command on an image waits for a user event.", design_rule(3), forms=COMMANDS)
def held(ctx: xb.Context, kind: str) -> None:
    gate = ctx.user_event()
    command = issue(ctx, kind, [gate])
    expect_held(ctx, command.event)
    gate.complete()
    command.event.wait()
    expect_equal(command.result(), command.wanted, "what the command writes")


@check(
    "library.image.never_runs",
    "A command on an image, behind an event that fails, never runs.",
    design_rule(4),
    forms=COMMANDS,
)
def never_runs(ctx: xb.Context, kind: str) -> None:
    gate, cause = ctx.user_event(), Planted()
    command = issue(ctx, kind, [gate])
    gate.fail(cause)
    expect_failure(command.event, cause)
    expect_equal(command.result(), command.before, "what the command would have written")


@check(
    "library.image.failed_pixels",
    "Pixels that a failed write missed raise until they are overwritten.",
    design_rule(4),
)
def failed_pixels(ctx: xb.Context) -> None:
    (gate, cause), x, good = failed_event(ctx), ctx.to_image(plane()), ctx.to_image(plane())
    ctx.queue.fill(x, 0, wait_for=[gate])
    expect_failure(stepper(ctx)(x, ctx.empty_image(SHAPE, "u4"), 1), cause)
    ctx.queue.fill(x[:2], 4)
    ctx.queue.fill(x[2:, :5], 4)
    expect_equal(x[:2].get(), 4, "the overwritten rows")
    expect_failure(x[3, 5:].get_async()[1], cause)
    stepper(ctx)(good, x, 1, global_size=(1, 1))
    expect_failure(x[3, 5:].get_async()[1], cause)
    stepper(ctx, y="w")(good, x, 2)
    expect_equal(x.get(), stepped(plane(), 2), "the image, after a kernel that promised to overwrite it")


@check(
    "library.image.callback",
    "A callback on an image's download runs once, with the pixels in place.",
    design_rule(5),
)
def callback(ctx: xb.Context) -> None:
    gate, seen, called = ctx.user_event(), list[Words](), threading.Event()
    command = issue(ctx, "download", [gate])
    command.event.add_callback(lambda _: seen.append(command.result()))
    command.event.add_callback(lambda _: called.set())
    gate.complete()
    called.wait()
    ctx.close()
    expect_equal(np.array(seen), command.wanted[None], "what the callback saw")


@check("library.image.wait", "Reading an image can time out and be awaited.", design_rule(6))
def wait(ctx: xb.Context) -> None:
    gate, image = ctx.user_event(), ctx.empty_image(SHAPE, "u4")
    ctx.queue.copy(image, plane(), wait_for=[gate])
    with expect_raises(TimeoutError):
        image.get(timeout=0.01)

    async def read() -> Words:
        pixels, event = image.get_async()
        asyncio.get_running_loop().call_soon(gate.complete)
        await event
        return pixels

    expect_equal(asyncio.run(read()), plane(), "the pixels")


@check(
    "library.image.map",
    "A copy into an image waits for the map of its source; images have no maps.",
    design_rule(7),
)
def mapped_source(ctx: xb.Context) -> None:
    source, image = ctx.zeros(SHAPE, "u4"), ctx.empty_image(SHAPE, "u4")
    with ctx.queue.map(source, "w") as array:
        expect_held(ctx, ctx.queue.copy(image, source))
        with expect_raises(xb.StateError):
            image.get()
        array[:] = plane()
    expect_equal(image.get(), plane(), "the image")
    with expect_raises(xb.ArgumentError), ctx.queue.map(image, "r"):  # type: ignore[arg-type]
        pass


@check("library.image.wrong_arguments", "A wrong dimension, format or access is named.", design_rule(8))
def wrong_arguments(ctx: xb.Context) -> None:
    step, image = stepper(ctx), ctx.to_image(plane())
    mistakes = [
        (ctx.to_image(ramp()), ("'x'", "image2d_t", "1 dimension")),
        (ctx.to_image(plane().astype("f4")), ("'x'", "float32", "read_imageui")),
        (ctx.to_device(plane()), ("'x'", "image2d_t", "uffer")),
        (image, ("'x'", "'y'")),
    ]
    for source, fragments in mistakes:
        with expect_raises(xb.ArgumentError, "'step_image'", *fragments):
            step(source, image, 1)
    expect_equal(image.get(), plane(), "the image")


@check(
    "library.image.one_build",
    "A kernel that was built ahead serves images of any size and format.",
    design_rule(9),
)
def one_build(ctx: xb.Context) -> None:
    program = ctx.program(SOURCE)
    program.build().wait()
    before = ctx.build_stats.builds
    for dtype, width in (("u1", 2), ("u2", 5)):
        x, y = (ctx.to_image(np.full((1, width), 3, dtype)) for _ in range(2))
        program["step_image"](x, y, xb.Sampler(), 1, global_size=(width, 1))
        expect_equal(y.get(), 94, f"the image of {dtype}")
    expect_equal(ctx.build_stats.builds, before, "the number of builds")


@check("library.image.threads", "Threads share an image kernel without mixing arguments.", design_rule(10))
def threads(ctx: xb.Context) -> None:
    step = stepper(ctx)

    def work(seed: int) -> bool:
        model = plane(seed)
        x, y = ctx.to_image(model), ctx.empty_image(SHAPE, "u4")
        for k in range(seed, seed + 12):
            step(x, y, k)
            x, y, model = y, x, stepped(model, k)
        return np.array_equal(x.get(), model)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        expect_equal(
            list(pool.map(work, range(0, 4000, 1000))), True, "whether each thread's result is right"
        )


@check(
    "library.image.exit",
    "A script that leaves transfers of an image pending exits with its own code.",
    design_rule(10),
)
def exits(ctx: xb.Context) -> None:
    script = """
import sys, numpy as np, xbackend as xb
ctx = xb.open()
image = ctx.empty_image((64, 64), "f4")
for _ in range(50): ctx.queue.copy(image, np.ones((64, 64), "f4")); image.get_async()
ctx.queue.copy(np.empty((64, 64), "f4"), image, wait_for=[gate := ctx.user_event()])
sys.exit(7)
"""
    done = run_script(ctx.device, script)
    expect(
        done.returncode == 7 and "Traceback" not in done.stderr, "the exit code 7, with no traceback", done
    )


@check(
    "library.image.graph",
    "A graph replays image commands with new values, ordered as one command.",
    design_rule(1),
)
def graph(ctx: xb.Context) -> None:
    step, out = stepper(ctx), np.zeros(SHAPE, "u4")
    x, y = ctx.to_image(plane()), ctx.empty_image(SHAPE, "u4")
    with ctx.queue.record() as recorded:
        ctx.queue.fill(x[:, 3], xb.Placeholder("value"))
        step(x, y, xb.Placeholder("k"))
        ctx.queue.copy(x, y)
        ctx.queue.copy(out, x)
    model = plane()
    for value, k in ((7, 1), (8, 2)):
        last = recorded.launch(values={"value": value, "k": k})
        model[:, 3] = value
        model = stepped(model, k)
    last.wait()
    expect_equal([out, y.get()], [model, model], "two replays")
