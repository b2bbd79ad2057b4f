"""What a record consists of. Objects, memory, calls, threads and callbacks share one series of numbers."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

MAIN = 0
"""The actor that runs the check's body. Each thread that it starts, and each callback, is an actor too."""
SET_UP = -1
"""Made what the check uses and an earlier one left, such as the session and the kernels."""
UNKNOWN = -2
"""A thread that the rig did not start, or a callback that is called again."""


# Bytes


class Noise(NamedTuple):
    """Bytes of `record.NOISE` from `start` on, going round, each with its bits flipped if `inverted`."""

    nbytes: int
    start: int
    inverted: bool


class Repeat(NamedTuple):
    nbytes: int
    pattern: bytes


Piece: TypeAlias = bytes | Noise | Repeat
Contents: TypeAlias = list[Piece] | None
"""None stands for bytes that were too many and too irregular to keep."""


# Terms: the arguments and results of calls, and the parts of claims


class Ref(NamedTuple):
    """An object that a call returned."""

    number: int


class Host(NamedTuple):
    """Host memory: a range of a `Block`, or of what a call returned."""

    block: int
    offset: int
    nbytes: int


class Name(NamedTuple):
    """A constant, as the driver's own language spells it."""

    text: str


class Opaque(NamedTuple):
    """An object that came from no recorded call."""

    kind: str


class Callback(NamedTuple):
    number: int


class Value(NamedTuple):
    """What a `Call` or a `Look` gave. `part` is "code" for a call's error code, or a field of its result."""

    number: int
    part: str = ""


class Reading(NamedTuple):
    """The "count" of a callback's calls, or the first one's "status", "subject" or "order" among callbacks.

    Also whether a thread is "done", the "clock" in nanoseconds, and the last loop's "growth" of memory.
    """

    what: str
    number: int = 0


class Holds(NamedTuple):
    """Whether host memory has these contents."""

    host: Host
    contents: Contents
    wrong_at: int | None = None
    """The offset of a byte that was seen to differ."""


class Op(NamedTuple):
    """An operator of C. "!" has one operand, "&&" and "||" have any number, and the others two."""

    symbol: str
    operands: list[Term]


Term: TypeAlias = Any
"""One of the classes above, None, a number, text, bytes, or a list of terms."""


# Steps


class Call(NamedTuple):
    """Written before the call is made. A method gets its object first, and a keyword as [Name, value]."""

    number: int
    name: str
    arguments: list[Term]
    may_fail: bool = False
    transient: bool = False
    """The host overwrites the values and lists that it passed as soon as the call returns."""


class Return(NamedTuple):
    """A call that hung or crashed has none."""

    number: int
    result: Term = None
    error: str = ""
    code: int | None = None


class Block(NamedTuple):
    """Host memory that is first used here: the program's own, or a part of some that the driver gave."""

    number: int
    nbytes: int
    within: Host | None = None


class Store(NamedTuple):
    host: Host
    contents: Contents


class Release(NamedTuple):
    ref: Ref


class Look(NamedTuple):
    """The host looked at something that changes, and later steps may use the answer."""

    number: int
    at: Reading | Holds


class Expect(NamedTuple):
    """`claim` is true on a driver that behaves. It is None if the check's condition could not be followed."""

    claim: Term
    expected: str
    held: bool


class Round(NamedTuple):
    """A round of polling starts. Only the first and the last are recorded."""


class Poll(NamedTuple):
    """The steps since the last `Round` were repeated until a condition held, or the time was up."""

    until: Term
    """None if it is not known what would have ended the wait early."""
    seconds: float


class Pause(NamedTuple):
    seconds: float


class Loop(NamedTuple):
    """The steps up to `EndLoop` are repeated this often to warm up, then again to measure "growth"."""

    rounds: int


class EndLoop(NamedTuple):
    pass


class Start(NamedTuple):
    thread: int


class Meet(NamedTuple):
    """Wait until `parties` threads have come here."""

    number: int
    parties: int


class Join(NamedTuple):
    thread: int


class Await(NamedTuple):
    """Wait until another thread has made this call."""

    call: int


class Remark(NamedTuple):
    """A comment for the reader of a reproducer."""

    text: str


class Enter(NamedTuple):
    """The driver called a callback."""

    callback: int
    status: int | None


class End(NamedTuple):
    """A thread or a callback ended."""


Step: TypeAlias = (
    Call | Return | Block | Store | Release | Look | Expect | Round | Poll | Pause
    | Loop | EndLoop | Start | Meet | Join | Await | Remark | Enter | End
)  # fmt: skip


class Entry(NamedTuple):
    actor: int
    step: Step
