"""Says where in the user's code something was made."""

from __future__ import annotations

import sys


def call_site() -> str:
    """The nearest caller outside this package, as file:line."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("xbackend._"):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
