"""The variable that keeps a context's images in software, whatever its driver offers."""

from __future__ import annotations

import os

from .._base.errors import ArgumentError


def software_is_forced() -> bool:
    choice = os.environ.get("XBACKEND_IMAGES", "")
    if choice not in ("", "software"):
        raise ArgumentError(f"XBACKEND_IMAGES must be 'software' or empty, not {choice!r}")
    return bool(choice)
