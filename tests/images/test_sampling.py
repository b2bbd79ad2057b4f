"""Holds kernels' reads and writes against the specification's formulas, and software against native."""

import itertools

import formulas
import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

SOURCE = """
kernel void look(IMAGE image, sampler_t sampler, global const float4 *at, global uint4 *out, int kind) {
    int i = get_global_id(0);
    out[i] = kind == 'f' ? as_uint4(read_imagef(image, sampler, at[i].AXES))
           : kind == 'i' ? as_uint4(read_imagei(image, sampler, at[i].AXES))
                         : read_imageui(image, sampler, at[i].AXES);
}
kernel void paint(write_only IMAGE image, global const int4 *at, global const uint4 *colors, int kind) {
    int i = get_global_id(0);
    if (kind == 'f') write_imagef(image, at[i].AXES, as_float4(colors[i]));
    else if (kind == 'i') write_imagei(image, at[i].AXES, as_int4(colors[i]));
    else write_imageui(image, at[i].AXES, colors[i]);
}
"""
SHAPES = [(11,), (5, 7), (3, 4, 6)]
SAMPLERS = [
    xb.Sampler(normalized, addressing, filter)
    for normalized in (False, True)
    for addressing in ("none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat")[
        : 5 if normalized else 3
    ]
    for filter in ("nearest", "linear")
]
FORMATS = [(dtype, normalized, channels) for dtype, normalized in formulas.TYPES for channels in (1, 2, 4)]
COLORS = {"f": "f4", "i": "i4", "u": "u4"}


def program(ctx, shape):
    axes = {1: "x", 2: "xy", 3: "xyzw"}[len(shape)]
    return ctx.program(SOURCE, defines={"IMAGE": f"image{len(shape)}d_t", "AXES": axes})


def looker(ctx, shape):
    kernel = program(ctx, shape)["look"]

    def look(image, sampler, points):
        kind, out = formulas.suffix(image.dtype, image.normalized)[0], ctx.empty(points.shape, "u4")
        kernel(image, sampler, ctx.to_device(points), out, ord(kind), global_size=len(points))
        return out.get().view(COLORS[kind])

    return look


def random_points(rng, shape, sampler, on_edges):
    """Up to two images away, unless the sampler leaves that undefined."""
    size = np.array([*shape[::-1], 1, 1, 1][:4])
    if sampler.addressing == "none":
        points = rng.uniform(0.51, np.maximum(size - 0.51, 0.52), (64, 4))
    else:
        points = rng.uniform(-2, 3, (64, 4)) * size
        points[:32] = rng.uniform(-1, size + 1, (32, 4))
        if on_edges or not sampler.normalized:
            points[::3] = np.round(points[::3] * 2) / 2
    return (points / size if sampler.normalized else points).astype("f4")


def cases(rng, shape):
    for dtype, normalized, channels in FORMATS:
        pixels = formulas.random_pixels(rng, (*shape, channels), dtype)
        filters = formulas.suffix(dtype, normalized) == "f"
        samplers = [each for each in SAMPLERS if filters or each.filter == "nearest"]
        # Addressing knows nothing of formats, so one format meets every sampler, and the rest a few.
        chosen = (
            range(len(samplers)) if (dtype, channels) == ("f4", 4) else rng.permutation(len(samplers))[:3]
        )
        yield pixels, normalized, [samplers[i] for i in chosen]


def to_image(ctx, pixels, normalized):
    channels = pixels.shape[-1]
    return ctx.to_image(pixels[..., 0] if channels == 1 else pixels, channels, normalized)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_software_reads_follow_the_formulas_and_the_driver(ctx, software, shape):
    rng, has_images = np.random.default_rng(len(shape)), "images" in ctx.device.capabilities
    ours, drivers = looker(software, shape), looker(ctx, shape)
    for pixels, normalized, samplers in cases(rng, shape):
        soft, native = (to_image(each, pixels, normalized) for each in (software, ctx))
        assert not soft.is_native
        # Drivers must have four channels, but not of signed normalized integers. PoCL's halves are broken.
        optional = soft.channels < 4 or (normalized and soft.dtype.kind == "i") or soft.dtype == "f2"
        assert native.is_native == has_images or optional
        for sampler in samplers:
            label = f"{soft}, {sampler}"
            points = random_points(rng, shape, sampler, on_edges=True)
            wanted = formulas.read(pixels, normalized, sampler, points)
            np.testing.assert_allclose(ours(soft, sampler, points), wanted, 0, 2e-6, err_msg=label)
            if native.is_native:
                # The precision of filters is the driver's own, and drivers differ on the border's alpha.
                points, held = random_points(rng, shape, sampler, on_edges=False), slice(pixels.shape[-1])
                seen = ours(soft, sampler, points)[:, held], drivers(native, sampler, points)[:, held]
                np.testing.assert_allclose(
                    *seen, 0, 1e-4 if ctx.device.kind == "cpu" else 2e-2, err_msg=label
                )


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_writes_round_and_saturate(ctx, shape):
    rng, paint = np.random.default_rng(len(shape)), program(ctx, shape)["paint"]
    at = np.array([[*index[::-1], 0, 0, 0][:4] for index in np.ndindex(shape)], "i4")
    for dtype, normalized, channels in FORMATS:
        image, kind = (
            ctx.empty_image(shape, dtype, channels, normalized),
            formulas.suffix(dtype, normalized)[0],
        )
        if kind == "f":
            colors = rng.uniform(-1.5, 1.5, at.shape).astype("f4")
        else:
            colors = formulas.random_pixels(rng, at.shape, COLORS[kind]) >> rng.integers(
                0, 32, at.shape, "u1"
            )
        paint(image, ctx.to_device(at), ctx.to_device(colors.view("u4")), ord(kind), global_size=len(at))
        stored, wanted = image.get(), formulas.written(colors[:, :channels], dtype, normalized)
        # A driver may round otherwise.
        slack = 0 if not image.is_native else 1 if normalized else 1e-3 * (dtype == "f2")
        np.testing.assert_allclose(stored.ravel().astype("f8"), wanted.ravel(), 0, slack, err_msg=str(image))


@pytest.mark.one_device
def test_no_coordinate_leaves_a_software_image(software):
    shape, wild = SHAPES[1], [np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 0.5]
    image = software.to_image(np.full(shape, 7, "f4"))
    points = np.array([(x, y, 0, 0) for x, y in itertools.product(wild, wild)], "f4")
    look = looker(software, shape)
    for sampler in SAMPLERS:
        seen = look(image, sampler, points)[:, 0]
        assert np.all((seen >= 0 if sampler.addressing == "clamp" else seen > 6.99) & (seen < 7.01)), sampler
    outside = np.array([(-1, 1, 0, 0), (7, 0, 0, 0), (0, 5, 0, 0), (0, -1, 0, 0), (2**31 - 1, 1, 0, 0)], "i4")
    colors = software.zeros(outside.shape, "u4")
    program(software, shape)["paint"](image, software.to_device(outside), colors, ord("f"), global_size=5)
    assert np.all(look(image, xb.Sampler(), points)[:, 0] == 7) and np.all(image.get() == 7)
