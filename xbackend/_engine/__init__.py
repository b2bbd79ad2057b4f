"""Orders commands, gives them to the driver, and notices their end. See docs/architecture.md.

These names are all that the rest of the core may use. Nothing outside takes the lock or changes a command.
"""

from .._base.compiled import search_path

__path__[:0] = search_path(__name__)

from . import lifetime
from .command import NO_COMMANDS, Command, Stream
from .engine import FOREVER, Engine
from .operation import BARRIER, MARKER, NOWHERE, ON_DEVICE, ON_HOST, Call, Operation, Times
from .outlines import Extent, Medley, Outline, extent_of
from .ranges import HOST, Memory, Pattern, Ranges, Span
from .tracing import Tracer

__all__ = [
    "BARRIER",
    "FOREVER",
    "HOST",
    "MARKER",
    "NOWHERE",
    "NO_COMMANDS",
    "ON_DEVICE",
    "ON_HOST",
    "Call",
    "Command",
    "Engine",
    "Extent",
    "Medley",
    "Memory",
    "Operation",
    "Outline",
    "Pattern",
    "Ranges",
    "Span",
    "Stream",
    "Times",
    "Tracer",
    "extent_of",
    "lifetime",
]
