"""What the engine is asked to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from ..plugin import Handle

if TYPE_CHECKING:
    from .command import Command
    from .engine import Engine
    from .ranges import Span

Times: TypeAlias = Mapping[str, int]

# Where an operation runs.
ON_DEVICE: Final = 0
"""By `send`, or by that of each of its `steps`."""
ON_HOST: Final = 1
"""By `work`, on a worker thread."""
NOWHERE: Final = 2
"""It only ends after others."""

# Its place in the order of a queue.
COMMAND: Final = 0
MARKER: Final = 1
BARRIER: Final = 2
BESIDE: Final = 3
"""It starts as a command would, and the queue doesn't wait for it."""
TAIL: Final = 4
"""It follows all that is in the queue, and the queue doesn't wait for it."""

_NO_SPANS: Final[list[Span]] = []


class Operation:
    """What a command does, as data. Running it doesn't change it, so a recorded one can run many times."""

    where = ON_DEVICE
    place = COMMAND
    nbytes = -1
    """What it moves, for messages."""
    reads: list[Span] = _NO_SPANS
    writes: list[Span] = _NO_SPANS
    """Bytes that are read and then written are in both lists. Neither has an empty span."""
    steps: list[Operation] | None = None
    """Device operations that stand for this one, and are sent one after another."""
    parts: list[Operation] | None = None
    """Operations that run before it, each as a command that follows the last and fails with it.

    They have no parts of their own, and this operation's accesses cover theirs.
    """
    open_positions: list[int] | None = None
    """Those of its steps or parts that have placeholders."""
    keep: object = None
    """What the driver uses until the end. The operation itself is dropped once it is sent."""
    deliver: Callable[[], object] | None = None
    """The host's share of the work, once the driver's has succeeded. It may be called twice."""
    runs_on: Engine | None = None
    """For a part: its context, if that is not the whole's."""
    guest: Engine | None = None
    """For a part: a second context that it needs."""
    stands_for: Command | None = None
    """A command that can be recorded as the writer in its place, if nothing else is pending there."""
    uses_host_early = False
    """`send` touches a host array during the call, not when the device reaches it."""
    patient = False
    """It is sent only when all that it follows has ended."""
    follows_readers = False
    """It waits for the readers of its `reads` too."""
    pardons = False
    """Its `writes` only accept the old contents of bytes whose writers have failed."""
    brief = False
    """Too short to be worth a queue of its own."""
    bounded = False
    """It is certain to take milliseconds at most, as no kernel is."""
    attended = False
    """Its caller waits for it at once, so no other thread need be woken for it."""
    keeps_event = True
    """The plugin needs its event kept until it has ended."""

    def __init__(self, label: str, where: int = ON_DEVICE) -> None:
        self.label = label
        self.where = where

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        """Enqueue it with one command of the plugin's, and return the event. It is called under the lock."""
        raise NotImplementedError

    def work(self) -> Times | None:
        raise NotImplementedError

    def is_simple(self) -> bool:
        """Whether it asks for nothing but its place in a queue, and the order of its accesses."""
        if self.where != ON_DEVICE or self.patient or self.uses_host_early:
            return False
        return self.stands_for is None and not self.follows_readers

    def placeholders(self) -> list[str]:
        """The names of the scalars that it has yet to be given."""
        return [name for inner in self.steps or self.parts or [] for name in inner.placeholders()]

    def is_incomplete(self) -> bool:
        """Whether it has placeholders."""
        return bool(self.open_positions)

    def given(self, values: Mapping[str, object]) -> Operation:
        """The same operation, with values for its placeholders."""
        if not self.open_positions:
            return self
        twin = self.resembled_by(Operation(self.label, self.where))
        inner = list(self.steps or self.parts or [])
        for position in reversed(self.open_positions):
            made = inner[position].given(values)
            inner[position : position + 1] = made.steps if self.steps and made.steps else [made]
            # Lowering it may have taken memory that the whole doesn't know of.
            twin.keep = twin.keep, made if made.steps else made.keep
        twin.steps, twin.parts = (inner, None) if self.steps else (None, inner)
        return twin

    def resembled_by(self, twin: Operation) -> Operation:
        """Give another operation this one's accesses and needs."""
        twin.reads, twin.writes, twin.nbytes = self.reads, self.writes, self.nbytes
        twin.keep, twin.brief, twin.runs_on = self.keep, self.brief, self.runs_on
        return twin


class Call(Operation):
    """A command of the plugin's: `method(queue, *arguments, wait_for)`."""

    def __init__(self, label: str, method: Callable[..., Handle], arguments: tuple[Any, ...] = ()) -> None:
        self.label = label
        self.method = method
        self.arguments = arguments

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return self.method(queue, *self.arguments, wait_for)
