"""The specification's formulas for reading and writing images, in numpy."""

import itertools

import numpy as np

TYPES = [(code, False) for code in ("f4", "f2", "u1", "u2", "u4", "i1", "i2", "i4")]
TYPES += [(code, True) for code in ("u1", "u2", "i1", "i2")]


def suffix(dtype, normalized):
    """Of the built-in functions that suit the type."""
    return "f" if normalized else {"f": "f", "i": "i", "u": "ui"}[np.dtype(dtype).kind]


def random_pixels(rng, shape, dtype):
    """With the extremes of an integer type among them."""
    if np.dtype(dtype).kind == "f":
        return rng.uniform(-1, 1, shape).astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    pixels = rng.integers(low, high, shape, dtype, endpoint=True)
    pixels.flat[[0, -1]] = low, high
    return pixels


def taps(s, size, sampler):
    """The pixels that float32 coordinates on one axis reach, each with its weight."""
    size32 = np.float32(size)
    if sampler.addressing == "repeat":
        s = s - np.floor(s)
    elif sampler.addressing == "mirrored_repeat":
        s = np.abs(s - 2 * np.rint(s / 2))
    u = s * size32 if sampler.normalized else s
    if sampler.filter == "nearest":
        found = [(np.floor(u), 1)]
    else:
        first = np.floor(u - np.float32(0.5))
        weight = (u - np.float32(0.5) - first).astype("f8")
        found = [(first, 1 - weight), (first + 1, weight)]
    if sampler.addressing == "repeat":
        return [(i.astype(int) % size, weight) for i, weight in found]
    margin = sampler.addressing == "clamp"
    return [(np.clip(i, -margin, size - 1 + margin).astype(int), weight) for i, weight in found]


def read(pixels, normalized, sampler, points):
    """`pixels` has a last axis of channels, and `points` one of x, y and z. Returns four channels."""
    *shape, channels = pixels.shape
    values = np.maximum(-1, pixels / np.iinfo(pixels.dtype).max) if normalized else pixels.astype("f8")
    bordered = np.pad(values, [(0, 1)] * len(shape) + [(0, 0)])  # at -1 and at the size
    axes = [taps(points[:, len(shape) - 1 - axis], size, sampler) for axis, size in enumerate(shape)]
    colors = np.tile([0.0, 0, 0, 1], (len(points), 1))
    colors[:, :channels] = 0
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner, strict=True)
        colors[:, :channels] += bordered[indices] * np.prod(weights, axis=0)[..., None]
    return colors


def written(colors, dtype, normalized):
    """What writing the colors stores."""
    if np.dtype(dtype).kind == "f":
        return colors.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.clip(
        np.rint(colors * np.float32(high)) if normalized else colors.astype("i8"), low, high
    ).astype(dtype)
