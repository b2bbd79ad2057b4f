"""One kernel, event and buffer interface over every installed backend. Importing it loads no driver."""

from ._arguments import Local
from ._buffer import Buffer
from ._context import Context, open
from ._ctype import ctype
from ._devices import BackendStatus, Device, backends, devices, local_device
from ._errors import (
    ArgumentError,
    BackendUnavailable,
    BuildError,
    ClosedError,
    DeviceNotFound,
    DriverError,
    Error,
    EventFailed,
    OutOfMemory,
    StateError,
    Unsupported,
)
from ._event import Event, Profile, Status, UserEvent, wait_all
from ._graph import Graph
from ._interop import wrap
from ._kernel import Kernel
from ._pool import Pool, PoolStats
from ._program import BuildStats, Program
from ._queue import Queue
from ._signature import Param
from ._trace import trace

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "BackendStatus",
    "BackendUnavailable",
    "Buffer",
    "BuildError",
    "BuildStats",
    "ClosedError",
    "Context",
    "Device",
    "DeviceNotFound",
    "DriverError",
    "Error",
    "Event",
    "EventFailed",
    "Graph",
    "Kernel",
    "Local",
    "OutOfMemory",
    "Param",
    "Pool",
    "PoolStats",
    "Profile",
    "Program",
    "Queue",
    "StateError",
    "Status",
    "Unsupported",
    "UserEvent",
    "backends",
    "ctype",
    "devices",
    "local_device",
    "open",
    "trace",
    "wait_all",
    "wrap",
]
