"""What the engine keeps for one context: its session, its lanes and its threads."""

from __future__ import annotations

import functools
import os
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from .._base.errors import Error
from .._base.threads import Threads
from .._base.tokens import Notice, notice
from ..plugin import RUNNING, Capability, DeviceInfo, Handle, Session
from .command import Command, Lane, Stream
from .watcher import Watcher
from .worklist import WORK

if TYPE_CHECKING:
    from .tracing import Tracer

_LINGER: Final = 0.05
_SIDE_LANES: Final = 4
_REFUSALS: Final = 3


class Driver:
    def __init__(self, session: Session, info: DeviceInfo, identity: tuple[int, str]) -> None:
        self.session = session
        self.capabilities = info.capabilities
        self.identity = identity
        self.status: Callable[[Handle], int] = session.status
        self.can_fail = Capability.FAILED_STATUS in info.capabilities
        self.is_discrete = Capability.UNIFIED_MEMORY not in info.capabilities
        self.busy: dict[Lane, float] = {}
        """The lanes that the watcher polls, and when each was last seen with work."""
        self.wanted: set[Command] = set()
        """Sent commands whose end something is waiting to hear of."""
        self.unsent: dict[Command, None] = {}
        """Those that need this context, and are held or in someone's hands."""
        self.reclaim: Callable[[], object] = bool
        """Frees idle memory."""
        self.watcher = Watcher()
        self.workers = Threads("worker", max(2, min(8, os.cpu_count() or 1)))
        self.foreign_lane = Lane(None, "wrapped events", False, False)
        self.foreign_lane.shared = True
        self.shared_lanes: dict[Lane, Notice] = {}
        """For as long as their streams live."""
        self._lanes: dict[Lane, Notice | None] = {}
        self._spare: dict[tuple[bool, bool], deque[Notice]] = {}
        self._side_lanes: dict[bool, list[Lane]] = {False: [], True: []}
        self.has_shortcut = True
        """False while tracing, once closed, and in tests of the general path."""
        self.refusing = False
        """The engine has reached the call of `close`, after the commands that came before it."""
        self.tracer: Tracer | None = None
        self.times_wanted = False
        self.home: Lane | None = None
        """The default queue's."""
        self.host_help = session.host_help

    def lane_for(self, token: object, name: str, out_of_order: bool, profiling: bool) -> Lane:
        """A lane for as long as the token lives. It is then used again, as some runtimes leak each queue."""
        out_of_order &= Capability.OUT_OF_ORDER in self.capabilities
        spare = self._spare.setdefault((out_of_order, profiling), deque())
        lane: Lane | None = None
        while spare and lane is None:
            dropped: Lane = spare.popleft().subject
            if dropped.shared:
                self._lanes.pop(dropped, None)
            else:
                lane, dropped.name = dropped, name
        lane = lane or self._new_lane(name, out_of_order, profiling)
        self._lanes[lane] = notice(token, spare.append, lane)
        return lane

    def lane_of(self, stream: Stream) -> Lane:
        lane = stream.lane
        if not self.times_wanted or lane.profiling or lane.shared:
            return lane
        if stream.timed_lane is None:
            stream.timed_lane = self.lane_for(stream.token, lane.name, stream.out_of_order, True)
        return stream.timed_lane

    def side_lane(self, brief: bool, waits: list[Command]) -> Lane | None:
        """A lane where a command of no queue waits for nothing but `waits`. None if there is none yet."""
        lane = waits[0].lane if waits else self.home
        if brief and lane is not None and lane.in_order and not lane.shared and not self.times_wanted:
            if waits:
                if lane.pending[-1] in waits and all(other.lane is lane for other in waits):
                    return lane
            elif not lane.pending and not lane.profiling:
                return lane
        lanes = self._side_lanes[self.times_wanted]
        for lane in lanes[:_SIDE_LANES]:
            if not lane.pending or lane.pending[-1] in waits:
                return lane
        if len(lanes) >= _SIDE_LANES and waits:
            return None
        # The lane after the last takes only commands that can start at once.
        if len(lanes) <= _SIDE_LANES:
            lanes.append(self._new_lane(f"transfers {len(lanes)}", False, self.times_wanted))
        return lanes[-1]

    def _new_lane(self, name: str, out_of_order: bool, profiling: bool) -> Lane:
        native = self.session.create_queue(out_of_order=out_of_order, profiling=profiling)
        lane = Lane(native, name, not out_of_order, profiling)
        self._lanes[lane] = None
        return lane

    def idle_lane(self) -> Lane:
        lane = self.side_lane(False, [])
        assert lane is not None
        return lane

    def share(self, stream: Stream) -> None:
        lane = stream.lane
        if not lane.shared:
            forget = functools.partial(self.shared_lanes.pop, lane)
            self.shared_lanes[lane], lane.shared = notice(stream.token, forget, None), True

    def drop_lanes(self) -> None:
        """Native queues would keep the driver's context for as long as any of our objects lives."""
        for lane in self._lanes:
            lane.native = None
        for lane in self.busy:
            WORK.busy.pop(lane, None)
        self.busy.clear()

    def watch(self, lane: Lane) -> None:
        WORK.busy[lane], self.busy[lane] = None, time.monotonic()
        self.watcher.wake()
        lane.watched = True

    def forget_idle_lanes(self, now: float) -> None:
        """Not at once: waking the watcher for each short command would cost more than the command."""
        for lane, busy_at in list(self.busy.items()):
            if lane.pending:
                self.busy[lane] = now
            elif now - busy_at > _LINGER:
                lane.watched = False
                del WORK.busy[lane], self.busy[lane]

    def want(self, command: Command) -> None:
        self.wanted.add(command)
        self.watcher.hurry()

    def flush(self, lane: Lane) -> None:
        lane.unflushed = False
        try:
            if lane.native is not None:
                self.session.flush(lane.native)
        except Error:
            pass  # the watcher tries again, and the commands' statuses tell

    def status_of(self, command: Command, complete: bool) -> int:
        """Of a sent command. `complete` says that the driver has just reported its last step so."""
        try:
            code = 0 if complete else self.status(command.native)
            if code == 0 and self.can_fail and command.earlier_natives:
                for native in command.earlier_natives:
                    code = min(code, self.status(native))
            return code
        except Error as error:
            # A lost device, say. One refusal proves nothing: the command may still be using its memory.
            command.refusals += 1
            return RUNNING if command.refusals < _REFUSALS else -abs(getattr(error, "code", None) or 1)

    def lend(self, lane: Lane) -> None:
        """Someone is waiting for this lane."""
        if self.host_help is not None and lane.pending and not lane.shared and lane.native is not None:
            self.host_help.assist(lane.native)
