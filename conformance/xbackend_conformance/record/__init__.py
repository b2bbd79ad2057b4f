"""The record of what a driver check did: its calls, data, threads and callbacks, and what it expected.

A red check's report shows the last calls, and a plugin can turn the record into a program. The rig records
all that goes through it, so a check uses this only for a native call of its own, with `call` or `Calling`.
"""

from ._calls import Calling, allowing_errors, call, code, escaped, recorded, unwrapped
from ._claims import Claim, Constant, Seen, Told, all_of, as_claim, equality, expected
from ._contents import PERIOD, describe, noise, noise_start, spelled_out
from ._flow import Line, Listener, Task, begin, clock, growth, pause, poll
from ._objects import alias, carve, released, written
from ._reproducer import Case, Reproducer, Unwritable, leaves, names

__all__ = [
    "PERIOD",
    "Calling",
    "Case",
    "Claim",
    "Constant",
    "Line",
    "Listener",
    "Reproducer",
    "Seen",
    "Task",
    "Told",
    "Unwritable",
    "alias",
    "all_of",
    "allowing_errors",
    "as_claim",
    "begin",
    "call",
    "carve",
    "clock",
    "code",
    "describe",
    "equality",
    "escaped",
    "expected",
    "growth",
    "leaves",
    "names",
    "noise",
    "noise_start",
    "pause",
    "poll",
    "recorded",
    "released",
    "spelled_out",
    "unwrapped",
    "written",
]
