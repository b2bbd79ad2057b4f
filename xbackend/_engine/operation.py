"""What the engine is asked to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, Self, TypeAlias

from ..plugin import Handle

Times: TypeAlias = Mapping[str, int]

Pattern: TypeAlias = tuple[int, tuple[tuple[int, int], ...]]
"""Rows of some width in bytes, repeated by each (count, stride), widest stride first. No two overlap."""

Span: TypeAlias = tuple[Any, int, int, Pattern | None, Any, bool]
"""Some bytes, as `(memory, start, stop, pattern, owner, is_whole)`. A tuple is the quickest thing to make.

`memory` is a `Memory`. With a pattern, only some of the bytes from `start` to `stop` are meant. The owner is
None for memory from a pool, and otherwise the host array or the `Wrapper` through which the bytes are named.
`is_whole` is true only for a range that is all of a pool's memory.
"""

# Where an operation runs.
ON_DEVICE: Final = 0
"""The engine calls `send`, or that of each of the `steps`."""
ON_HOST: Final = 1
"""The engine calls `work` on a worker thread."""
NATIVE: Final = 2
"""The engine calls `enqueue` with a native queue and without its lock, and then sends `closing`."""
BY_HAND: Final = 3
"""The user ends it: it is a user event, a build, or the block of a map."""
NOWHERE: Final = 4
"""It only ends after other commands."""

# Its place in the order of a queue.
COMMAND: Final = 0
MARKER: Final = 1
BARRIER: Final = 2
BESIDE: Final = 3
"""It starts as a command would, but the queue doesn't wait for it."""
TAIL: Final = 4
"""It follows all that is in the queue, but the queue doesn't wait for it."""


class Operation:
    """What a command does, as data. Running it doesn't change it, so a recorded one can run many times."""

    label = ""
    nbytes = -1
    """How much it moves, for messages."""
    where = ON_DEVICE
    place = COMMAND
    reads: Sequence[Span] = ()
    writes: Sequence[Span] = ()
    """Bytes that are read and then written are in both lists. Neither list has an empty span."""
    only_reads: Sequence[Span] | None = None
    """If it is given, the `reads` that are not among the `writes`. The usual path needs no others."""
    keep: object = None
    """What else the driver uses. The command keeps the operation until it ends."""
    regions: object = None
    """What keeps its memory from being handed on. It alone is dropped once the operation is sent."""
    placeholders: Sequence[str] = ()
    """The names of the scalars that it has yet to be given."""

    # An operation that is made of others.
    steps: Sequence[Operation] | None = None
    """Device operations that stand for this one. They are sent one after another."""
    parts: Sequence[Operation] = ()
    """Operations that run before it, each as a command that follows the last one and fails with it."""
    members: Sequence[tuple[Sequence[Span], Sequence[Span]]] = ()
    """The exact reads and writes of each, in order. The operation's own spans only cover them."""
    runs_on: Any = None
    """For a part: its `Engine`, if that is not the one of the whole."""
    guest: Any = None
    """For a part: a second `Engine` that it needs."""

    # Hints for choosing a stream and a way to wait.
    is_brief = False
    """It is too short to be worth a stream of its own. So is any operation that moves few bytes."""
    is_awaited = False
    """No thread need be woken for it: its caller waits for it at once, or nobody does."""
    keeps_event = True
    """The plugin needs its event kept until it has ended."""
    is_native_work = False
    """It only stands for work of another library's, and so takes no turns with such work."""

    is_simple = True
    """It must be False unless the operation is one call `ON_DEVICE`, and asks for none of the following."""
    deliver: Callable[[], object] | None = None
    """The host's share of the work, once the driver's has succeeded. It may be called several times.

    If it returns an exception, the command fails with that, as if the driver had aborted it.
    """
    uses_host_early = False
    """`send` touches a host array during the call, and not when the device reaches the command."""
    needs_ends = False
    """It is sent only when all that it follows has ended."""
    follows_readers = False
    """It waits for the readers of its `reads` too."""
    accepts: Sequence[BaseException] | None = None
    """It writes nothing, and clears only these failures from its `writes`."""

    closing: Operation

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        """Enqueue it with one command of the plugin's, and return the event. The lock is held."""
        raise NotImplementedError

    def work(self) -> Times | None:
        raise NotImplementedError

    def enqueue(self, queue: Handle) -> object:
        """Return what must be kept until the command ends."""
        raise NotImplementedError

    def given(self, values: Mapping[str, object]) -> Operation:
        """Return the same operation with values for its placeholders. A value may be another placeholder."""
        return self

    def twin(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin


class Call(Operation):
    """A command of the plugin's: `method(queue, *arguments, wait_for)`."""

    def __init__(self, label: str, method: Callable[..., Handle], arguments: tuple[Any, ...] = ()) -> None:
        self.label = label
        self.method = method
        self.arguments = arguments

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return self.method(queue, *self.arguments, wait_for)


class Join(Operation):
    """Runs nothing, and ends after the commands that it follows."""

    where, is_simple = NOWHERE, False

    def __init__(self, label: str, reads: Sequence[Span] = (), writes: Sequence[Span] = ()) -> None:
        self.label, self.reads, self.writes = label, reads, writes


NOTHING: Final = Join("a wait")
