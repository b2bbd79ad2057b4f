"""Decides whether a context's images are the driver's, or buffers that kernels sample in software."""

from __future__ import annotations

import os
from collections.abc import Container

from .._base.errors import ArgumentError
from ..plugin import Capability, Session, provides


def has_images(session: Session, capabilities: Container[Capability]) -> bool:
    return Capability.IMAGES in capabilities and provides(session, "create_image")


def software_is_forced() -> bool:
    choice = os.environ.get("XBACKEND_IMAGES", "")
    if choice not in ("", "software"):
        raise ArgumentError(f"XBACKEND_IMAGES must be 'software' or empty, not {choice!r}")
    return bool(choice)
