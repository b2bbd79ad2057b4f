"""Arrays as text. Of a large array, only the corners that numpy would print are downloaded."""

from __future__ import annotations

import numpy as np

import xbackend as xb

from ._array import Array
from ._manipulation import concat

_PATIENCE = 10
"""In seconds. A debugger or a traceback must not hang on an array that waits for a user event."""


def values(x: Array, separator: str = " ", prefix: str = "", timeout: float | None = None) -> str:
    options = np.get_printoptions()
    edge, is_large = options["edgeitems"], x.size > options["threshold"]
    for axis, n in enumerate(x.shape if is_large else ()):
        if n > 2 * edge + 1:  # one more element stays, for numpy to replace with dots
            before = (slice(None),) * axis
            x = concat([x[*before, : edge + 1], x[*before, n - edge :]], axis=axis)
    return np.array2string(
        x.get(timeout), separator=separator, prefix=prefix, threshold=0 if is_large else None
    )


def description(x: Array) -> str:
    try:
        text, is_shown = (
            values(x, ", ", "Array(", _PATIENCE),
            0 < x.size <= np.get_printoptions()["threshold"],
        )
    except (xb.Error, TimeoutError) as error:
        text, is_shown = f"<{type(error).__name__}: {error}>", False
    shape = "" if is_shown else f"shape={x.shape}, "
    return f"Array({text}, {shape}dtype={x.dtype}, device={x.device.device.selector})"
