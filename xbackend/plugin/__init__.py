"""The interface between the core and a backend. See docs/plugins.md.

A plugin translates these calls into its binding's, and makes no policy: the core checks arguments,
orders commands and keeps things alive.
"""

from .._base.errors import DriverError
from ._forwarding import ForwardingSession
from ._images import ForeignImage, ImageFormat, ImageMethods
from ._interface import (
    COMPLETE,
    INTERFACE_VERSION,
    QUEUED,
    RUNNING,
    SUBMITTED,
    Backend,
    Bytes,
    Capability,
    DeviceInfo,
    EventOrigin,
    Finding,
    Foreign,
    Handle,
    Kernel,
    Session,
    Size,
)
from ._loading import backend_names, load_backend
from ._provides import provides

__all__ = [
    "COMPLETE",
    "INTERFACE_VERSION",
    "QUEUED",
    "RUNNING",
    "SUBMITTED",
    "Backend",
    "Bytes",
    "Capability",
    "DeviceInfo",
    "DriverError",
    "EventOrigin",
    "Finding",
    "Foreign",
    "ForeignImage",
    "ForwardingSession",
    "Handle",
    "ImageFormat",
    "ImageMethods",
    "Kernel",
    "Session",
    "Size",
    "backend_names",
    "load_backend",
    "provides",
]
