"""The interface between the core and a backend. See docs/plugins.md.

A plugin translates these calls into its binding's, and makes no policy: the core checks arguments,
orders commands and keeps things alive.
"""

from .._base.child import Child, ChildCrashed, ChildFailed, ChildHung, run_function, run_program
from .._base.errors import DriverError
from .._base.signals import SignalAction, keep_signal_handlers
from .._base.threads import Threads, start_thread
from ._backend import Backend
from ._forwarding import GROUPS, ForwardingSession
from ._groups import Binaries, DLPack, Graphs, HostHelp, Interop, Maps, NativeEvents, Rects
from ._images import ForeignImage, ImageFormat, Images
from ._loading import backend_names, load_backend
from ._records import (
    COMPLETE,
    INTERFACE_VERSION,
    QUEUED,
    RUNNING,
    SUBMITTED,
    Bytes,
    Capability,
    DeviceInfo,
    EventOrigin,
    Fault,
    Finding,
    Foreign,
    Handle,
    LocalMemory,
    Sharing,
    Size,
)
from ._session import Kernel, Session
from ._translator import Translator

__all__ = [
    "COMPLETE",
    "GROUPS",
    "INTERFACE_VERSION",
    "QUEUED",
    "RUNNING",
    "SUBMITTED",
    "Backend",
    "Binaries",
    "Bytes",
    "Capability",
    "Child",
    "ChildCrashed",
    "ChildFailed",
    "ChildHung",
    "DLPack",
    "DeviceInfo",
    "DriverError",
    "EventOrigin",
    "Fault",
    "Finding",
    "Foreign",
    "ForeignImage",
    "ForwardingSession",
    "Graphs",
    "Handle",
    "HostHelp",
    "ImageFormat",
    "Images",
    "Interop",
    "Kernel",
    "LocalMemory",
    "Maps",
    "NativeEvents",
    "Rects",
    "Session",
    "Sharing",
    "SignalAction",
    "Size",
    "Threads",
    "Translator",
    "backend_names",
    "keep_signal_handlers",
    "load_backend",
    "run_function",
    "run_program",
    "start_thread",
]
