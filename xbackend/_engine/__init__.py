"""Orders commands, gives them to the driver, and notices their end. See docs/architecture.md.

These names are all that the rest of the core may use. Nothing outside takes the lock or changes a command.
"""

from . import lifetime
from .engine import Engine
from .history import HOST, Memory, Wrapper
from .intervals import Intervals
from .operation import (
    BARRIER,
    MARKER,
    NATIVE,
    NOWHERE,
    ON_DEVICE,
    ON_HOST,
    Call,
    Join,
    Operation,
    Pattern,
    Span,
    Times,
)
from .sending import Fence
from .tasks import AwaitedTasks, current_task
from .timeline import Command, QueueOrder
from .trace_format import write_trace
from .tracing import Tracer
from .waiting import FOREVER

__all__ = [
    "BARRIER",
    "FOREVER",
    "HOST",
    "MARKER",
    "NATIVE",
    "NOWHERE",
    "ON_DEVICE",
    "ON_HOST",
    "AwaitedTasks",
    "Call",
    "Command",
    "Engine",
    "Fence",
    "Intervals",
    "Join",
    "Memory",
    "Operation",
    "Pattern",
    "QueueOrder",
    "Span",
    "Times",
    "Tracer",
    "Wrapper",
    "current_task",
    "lifetime",
    "write_trace",
]
