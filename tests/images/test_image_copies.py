"""Making images, and moving their pixels."""

import formulas
import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

PLANE = np.arange(24, dtype="f4").reshape(4, 6)


def random_region(rng, shape, extents):
    """An index that picks a region of these extents. One of None is an integer."""
    starts = [int(rng.integers(size - (n or 1) + 1)) for size, n in zip(shape, extents, strict=True)]
    return tuple(at if n is None else slice(at, at + n) for at, n in zip(starts, extents, strict=True))


def test_copies_and_fills_follow_numpy(ctx):
    for layout in ((9,), "u1", 1), ((5, 7), "i2", 2), ((4, 5, 6), "f4", 4):
        follow_numpy(ctx, *layout)


def follow_numpy(ctx, shape, dtype, channels):
    rng, tail = np.random.default_rng(channels), (channels,) * (channels > 1)
    models = [formulas.random_pixels(rng, shape + tail, dtype) for _ in range(4)]
    images = [ctx.to_image(model, channels) for model in models[:2]]
    holders = [*images, ctx.to_device(models[2]), models[3].copy()]
    queues = [ctx.queue, ctx.create_queue(out_of_order=True)]
    for _ in range(120):
        extents = [None if rng.random() < 0.2 else int(rng.integers(1, size + 1)) for size in shape]
        extents[-1] = extents[-1] or 1
        (to, there), (of, here) = ((rng.integers(n), random_region(rng, shape, extents)) for n in (4, 2))
        if rng.random() < 0.5:
            to, of = of, to
        queue = queues[rng.integers(2)]
        if to < 2 and rng.random() < 0.2:
            pixel = formulas.random_pixels(rng, 3 + channels, dtype)[1 : 1 + channels]
            queue.fill(holders[to][there], pixel if tail else pixel[0])
            models[to][there] = pixel
        else:
            queue.copy(holders[to][there], holders[of][here])
            models[to][there] = models[of][here].copy()
    for queue in queues:
        queue.finish()
    for holder, model in zip(holders, models, strict=True):
        assert np.array_equal(np.asarray(holder), model)


def test_a_fill_stores_exactly_its_value(ctx):
    for dtype, normalized in formulas.TYPES:
        image = ctx.empty_image((2, 3), dtype, 4, normalized)
        limits = (np.finfo if dtype[0] == "f" else np.iinfo)(dtype)
        pixel = np.array([limits.min, limits.max, 1, 100], dtype)
        ctx.queue.fill(image, 3)
        ctx.queue.fill(image[1], pixel)
        assert np.array_equal(image.get(), [[[3] * 4] * 3, [pixel] * 3]), image


def test_a_normalized_image_is_filled_with_floats_too(ctx):
    image = ctx.empty_image(2, "u1", 4, normalized=True)
    ctx.queue.fill(image, (1.0, 0.2, 0.0, 1.0))
    assert image.get().tolist() == [[255, 51, 0, 255]] * 2


def test_what_an_image_tells(ctx):
    image = ctx.to_image(np.zeros((3, 5, 4), "u1"), channels=4, normalized=True)
    assert (image.shape, image.ndim, image.dtype, image.channels) == ((3, 5), 2, np.uint8, 4)
    assert (image.size, image.nbytes, image.normalized, image.context) == (15, 60, True, ctx)
    assert [image[index].shape for index in (1, (..., slice(-2, None)), slice(2, 1))] == [
        (5,),
        (3, 2),
        (0, 5),
    ]
    assert "(3, 5)" in repr(image) and "uint8" in repr(image)
    assert image[2:1].get().shape == (0, 5, 4)


def test_set_get_and_copy(ctx):
    array = PLANE.T.copy().T
    image = ctx.to_image(array)
    array[:] = -1
    twin = image[1:].copy()
    image[0] = 7
    image[1:, 2] = PLANE[1:, 0]
    image[3, 4:].set(np.array([8, 9], "f4"))
    out, event = image.get_async()
    event.wait()
    assert out[:, 2].tolist() == [7, 6, 12, 18] and out[3, 4:].tolist() == [8, 9]
    assert twin.get(out=out[1:]) is not None and np.array_equal(out[1:], PLANE[1:])
    assert np.array_equal(ctx.to_image(ctx.to_device(PLANE)[:, ::2]).get(), PLANE[:, ::2])


def test_copies_between_shapes_of_image_and_contexts(ctx, software):
    volume, there = ctx.to_image(np.zeros((2, 4, 6), "f4")), software.empty_image((4, 6), "f4")
    ctx.queue.copy(volume[1], ctx.to_image(PLANE))
    ctx.queue.copy(there, volume[1])
    software.queue.copy(volume[0], there)
    assert np.array_equal(volume.get(), [PLANE, PLANE])


def test_bad_requests(ctx, monkeypatch):
    image, frozen = ctx.to_image(PLANE), PLANE.copy()
    frozen.flags.writeable = False
    requests = [
        (lambda: ctx.to_image(PLANE.astype("f8")), "float64.*float32"),
        (lambda: ctx.empty_image(2, ">f4"), ">f4"),
        (lambda: ctx.to_image(PLANE, normalized=True), "normalized.*float32"),
        (lambda: ctx.to_image(PLANE, channels=4), r"last axis.*\(4, 6\)"),
        (lambda: ctx.empty_image((4, 6), "f4", channels=3), "1, 2 or 4"),
        (lambda: ctx.empty_image((2, 2, 2, 2), "f4"), "1 to 3"),
        (lambda: ctx.empty_image((0, 2), "f4"), "positive"),
        (lambda: image[::2], "step"),
        (lambda: image[[0, 1]], "integers and slices"),
        (lambda: ctx.queue.copy(image, PLANE.T), r"\(4, 6\).*\(6, 4\)"),
        (lambda: ctx.queue.copy(image, ctx.zeros((4, 6), "i4")), "int32.*float32"),
        (lambda: ctx.queue.copy(frozen, image), "read-only"),
        (lambda: ctx.queue.fill(image, (1, 2)), "1 channel"),
        (lambda: ctx.queue.fill(ctx.empty_image(2, "u1"), 256), "range"),
        (lambda: ctx.queue.fill(ctx.empty_image(2, "u1", normalized=True), 1.5), "range"),
        (lambda: ctx.queue.map(image, "r").__enter__(), "Image"),
    ]
    for request, message in requests:
        with pytest.raises(xb.ArgumentError, match=message):
            request()
    with pytest.raises(xb.ArgumentError, match="out of range"):
        image[4]
    with pytest.raises((xb.OutOfMemory, xb.Unsupported)):
        ctx.empty_image((1 << 20, 1 << 20), "f4")
    assert np.array_equal(image.get(), PLANE)
    monkeypatch.setenv("XBACKEND_IMAGES", "sofware")
    with pytest.raises(xb.ArgumentError, match="XBACKEND_IMAGES"):
        xb.open(ctx.device)


@pytest.mark.backend("opencl")
def test_pyopencl_images_in_and_out(ctx):
    import pyopencl as cl

    theirs = cl.image_from_array(ctx.native(), PLANE, mode="r")
    image, target = ctx.wrap(theirs), ctx.empty_image((4, 6), "f4")
    assert (image.shape, image.dtype, image.channels) == ((4, 6), np.float32, 1)
    move = ctx.elementwise(
        "image2d_t a, write_only image2d_t b", "write_imagef(b, (int2)(i, 1), read_imagef(a, (int2)(i, 3)))"
    )
    move(image, target, global_size=6).wait()
    row = np.empty(6, "f4")
    cl.enqueue_copy(cl.CommandQueue(ctx.native()), row, target.native(), origin=(0, 1), region=(6, 1))
    assert np.array_equal(row, PLANE[3])
    with pytest.raises(xb.ArgumentError, match=r"'b'.*READ_ONLY|'b'.*read-only"):
        move(target, image, global_size=6)

    gate, again = ctx.user_event(), ctx.wrap(target.native())
    ctx.create_queue().fill(target, 5, wait_for=[gate])
    pixels, read = again.get_async()
    assert not read.done()
    gate.complete()
    read.wait()
    assert np.all(pixels == 5)
    again.free()
    image.free()
    assert np.all(target.get() == 5) and theirs.width == 6

    bgra = cl.ImageFormat(cl.channel_order.BGRA, cl.channel_type.UNORM_INT8)
    with pytest.raises(xb.Unsupported, match="BGRA"):
        ctx.wrap(cl.create_image(ctx.native(), cl.mem_flags.READ_ONLY, bgra, (2, 2)))
