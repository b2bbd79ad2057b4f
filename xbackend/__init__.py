"""One kernel, event and buffer interface over every installed backend. Importing it loads no driver."""

from ._api.buffer import Buffer, HasBuffer
from ._api.context import Context, open, wrap
from ._api.event import Event, Profile, Status, UserEvent, wait_all
from ._api.graph import Graph
from ._api.image import Image
from ._api.kernel import Kernel
from ._api.pool import Pool, PoolStats
from ._api.program import Program
from ._api.queue import Queue
from ._api.reduction import Reduction
from ._api.scan import Scan
from ._api.trace import trace
from ._base.build_stats import BuildStats
from ._base.ctype import ctype
from ._base.errors import (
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
from ._base.placeholder import Placeholder
from ._base.signature import Param
from ._devices.listing import BackendStatus, Device, backends, devices, local_device
from ._ops.arguments import Local
from ._ops.sampler import Sampler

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
    "HasBuffer",
    "Image",
    "Kernel",
    "Local",
    "OutOfMemory",
    "Param",
    "Placeholder",
    "Pool",
    "PoolStats",
    "Profile",
    "Program",
    "Queue",
    "Reduction",
    "Sampler",
    "Scan",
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
