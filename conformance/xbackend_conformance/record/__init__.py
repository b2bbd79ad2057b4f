"""The record of what a driver check did: its calls, data, threads and callbacks, and what it expected.

A red check's report shows the last calls, and a plugin can turn the record into a program. The rig records
all that goes through it, so a check uses this only for a native call of its own, with `call` or `Calling`.
"""

from ._calls import Calling, allowing_errors, call, code, escaped, recorded, unwrapped
from ._claims import Claim, Constant, Observed, ObservedInt, all_of, as_claim, equality, expected
from ._contents import PERIOD, describe, noise, noise_start, spelled_out
from ._flow import Barrier, Listener, Task, begin, clock, growth, pause, poll
from ._objects import alias, released, sub_block, written
from ._reproducer import Case, Reproducer, Unwritable, leaves, names

__all__ = [
    "PERIOD",
    "Barrier",
    "Calling",
    "Case",
    "Claim",
    "Constant",
    "Listener",
    "Observed",
    "ObservedInt",
    "Reproducer",
    "Task",
    "Unwritable",
    "alias",
    "all_of",
    "allowing_errors",
    "as_claim",
    "begin",
    "call",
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
    "sub_block",
    "unwrapped",
    "written",
]
