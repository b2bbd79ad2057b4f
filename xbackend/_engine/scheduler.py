"""Holds commands until they may run, gives them to the driver, and retires them.

One lock guards the graph. Methods whose docstring says "locked" expect the caller to hold it. Nothing
done under it waits for the device or runs a user's code, and no change of state recurses.
"""

from __future__ import annotations

import functools
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable
from typing import Any

from .._base.errors import DriverError, OutOfMemory
from ..plugin import Capability, Handle, Session
from .command import ENDED, GHOST, HELD, HOST, NO_LANE, SENT, Command, Lane, Operation, Stream, Times
from .lending import Lenders
from .watcher import Watcher

_LINGER = 0.05
_SIDE_LANES = 4
_WIDEST_WAIT_LIST = 64


class Scheduler:
    def __init__(self, session: Session, capabilities: Collection[Capability]) -> None:
        self.session = session
        self.capabilities = capabilities
        self.lock: Any = threading.RLock()
        self.streams: weakref.WeakSet[Stream] = weakref.WeakSet()
        self.busy: dict[Lane, float] = {}
        """The lanes that the watcher polls, and when each was last seen with work."""
        self.wanted: set[Command] = set()
        """Sent commands whose end something is waiting to hear of."""
        self.working: set[Command] = set()
        """Commands that run on host threads."""
        self.driver_failed = False
        self.tracer: Any = None
        self.times_wanted = False
        self.reclaim: Callable[[], object] = bool
        """Frees idle memory."""
        self.lenders = Lenders(session, self.look)
        self.status = session.status
        self.can_fail = Capability.FAILED_STATUS in capabilities
        self.changed: deque[Command] = deque()
        """Commands whose dependents have yet to hear of their new state."""
        self._side_lanes: list[Lane] = []
        self.watcher = Watcher(self)

    # Lanes

    def new_lane(self, name: str, *, out_of_order: bool = False, profiling: bool = False) -> Lane:
        out_of_order &= Capability.OUT_OF_ORDER in self.capabilities
        native = self.session.create_queue(out_of_order=out_of_order, profiling=profiling)
        return Lane(native, name, in_order=not out_of_order, profiling=profiling)

    def watch(self, lane: Lane) -> None:
        """Locked."""
        lane.watched = True
        self.busy[lane] = time.monotonic()
        self.watcher.wake()

    def tend(self, lane: Lane) -> None:
        """Locked. Called for a direct command that finds its lane idle, and for one in 32 after it.

        The first must start at once. Later, retiring here is cheaper than a switch to the watcher.
        """
        if not lane.watched:
            self.watch(lane)
        try:
            self.session.flush(lane.native)
        except DriverError:
            return  # the command's status tells
        if lane.pending:
            self.watcher.relieved = True
            self._retire_direct(lane, lane.pending[-1], False)

    def relieve(self, lane: Lane) -> None:
        """Do the watcher's work in a thread that launches graphs, before their many events pile up."""
        with self.lock:
            if lane.pending and lane.in_order:
                self.watcher.relieved = True
                self.settle(lane.pending[-1])

    def sent_directly(self, command: Command, lane: Lane, native: Handle, keep: tuple[Any, ...]) -> Command:
        """Locked. Note a direct command. Launchers have these lines written out."""
        command.native, command.lane, command.keep, command.state = native, lane, keep, SENT
        if not len(lane.pending) & 31:
            self.tend(lane)
        lane.pending.append(command)
        return command

    def forget_idle_lanes(self, now: float) -> None:
        """Locked. Not at once: waking the watcher for each short command would cost more than the command."""
        for lane, busy_at in list(self.busy.items()):
            if lane.pending:
                self.busy[lane] = now
            elif now - busy_at > _LINGER:
                lane.watched = False
                del self.busy[lane]

    def stop_direct_launches(self) -> None:
        """Locked. Each stream's next command takes the general path, which decides afresh."""
        for stream in self.streams:
            stream.direct = NO_LANE

    def set_tracer(self, tracer: object) -> None:
        with self.lock:
            self.tracer, self._side_lanes = tracer, []
            self.times_wanted = tracer is not None and Capability.PROFILING in self.capabilities
            for stream in self.streams:
                if not stream.lane.shared:
                    stream.lane = stream.untraced_lane
            self.stop_direct_launches()

    def lend(self, lane: Lane) -> None:
        """Someone is waiting for this lane."""
        if Capability.WAIT_HELPS in self.capabilities:
            self.lenders.lend(lane)

    def look(self) -> None:
        with self.lock:
            self.poll()

    def flush(self, lane: Lane) -> None:
        """Locked."""
        try:
            if lane.native is not None:
                self.session.flush(lane.native)
        except DriverError:
            pass  # the commands' statuses tell

    def _side_lane(self, operation: Operation, waits: list[Command]) -> Lane | None:
        """A lane where a command of no queue waits for nothing but `waits`. None if there is none yet."""
        if operation.brief and waits:
            lane = waits[0].lane
            assert lane is not None
            if lane.in_order and lane.pending[-1] in waits and all(wait.lane is lane for wait in waits):
                return lane
        lanes = self._side_lanes
        for lane in lanes[:_SIDE_LANES]:
            if not lane.pending or lane.pending[-1] in waits:
                return lane
        if len(lanes) >= _SIDE_LANES and waits:
            return None
        # The lane after the last takes only commands that can start at once.
        if len(lanes) <= _SIDE_LANES:
            lanes.append(self.new_lane(f"transfers {len(lanes)}", profiling=self.times_wanted))
        return lanes[-1]

    # From held to sent

    def admit(
        self, command: Command, operation: Operation, order: Iterable[Command], sources: Iterable[Command]
    ) -> None:
        """Locked. Run a held command as soon as its dependencies allow."""
        command.operation, command.label = operation, operation.label
        pending = []
        for other in order:
            if other.state != ENDED and other is not command:
                pending.append(other)
        live: dict[Command, None] = {}
        for other in sources:
            if (other.state != ENDED or other.error is not None) and other is not command:
                live[other] = None
        # Every container that a held command keeps is work for the garbage collector.
        command.order, command.sources = pending or (), live or ()
        if not operation.steps:
            command.patient = True
        self._consider(command)
        if self.changed:
            self._propagate()

    def when_done(self, command: Command, hook: Callable[[], object]) -> None:
        """Locked."""
        if command.state >= GHOST:
            hook()
            return
        if command.hooks is None:
            command.hooks = {}
        command.hooks[hook] = None
        if command.state == SENT:
            self._want(command)

    def _want(self, command: Command) -> None:
        self.wanted.add(command)
        self.watcher.hurry()

    def _consider(self, command: Command) -> None:
        """Start a held command or a ghost, or else register it with whatever holds it."""
        for source in command.sources:
            if source.error is not None:
                self._fail(command, source.error)
                return
        blockers: set[Command] = set()
        waits: dict[Command, None] = {}
        for other in (*command.order, *command.sources):
            state = other.state
            if state == SENT and not command.patient and not other.opaque:
                waits[other] = None
            elif state != ENDED:
                blockers.add(other)
                if other.dependents is None:
                    other.dependents = {}
                other.dependents[command] = None
                if state == SENT:
                    self._want(other)
        command.blockers = blockers or None
        if blockers:
            return
        operation = command.operation
        if operation is not None and operation.steps:
            self._send(command, operation, list(waits))
        elif operation is None or operation.work is None:
            self._end(command, None)
        else:
            command.state = HOST
            self.working.add(command)
            if command.record:
                command.record.start(None)
            operation.work(functools.partial(self.end, command))

    def _propagate(self) -> None:
        """Tell the dependents of each command that has changed state."""
        changed = self.changed
        while changed:
            command = changed[0]
            dependents = command.dependents or {}
            for waiting in list(dependents):
                if not waiting.blockers or command not in waiting.blockers:
                    dependents.pop(waiting, None)
                elif command.error is not None and command in waiting.sources:
                    del dependents[waiting]
                    self._fail(waiting, command.error)
                elif command.state == ENDED or (command.state == SENT and not waiting.patient):
                    del dependents[waiting]
                    waiting.blockers.remove(command)
                    if not waiting.blockers:
                        self._release(waiting)
            if not dependents:
                command.dependents = None
            elif command.state == SENT:
                self._want(command)
            changed.popleft()

    def _release(self, command: Command) -> None:
        try:
            self._consider(command)
        except BaseException as error:  # Ctrl-C. It may be half sent, and the watcher releases the rest
            if command.state == HELD:
                self._fail(command, error)
            self.watcher.hurry()
            raise

    def _send(self, command: Command, operation: Operation, waits: list[Command]) -> None:
        natives: list[Handle] = []
        try:
            lane = command.lane or self._side_lane(operation, waits)
            if lane is None or len(waits) > _WIDEST_WAIT_LIST:
                command.patient = True
                self._consider(command)
                return
            earlier, wait_list = [], []
            for other in waits:
                if other.lane is not lane or not lane.in_order:
                    earlier.append(other)
                    wait_list.append(other.native)
                    self.flush(other.lane or lane)
            queue, in_order = lane.native, lane.in_order
            # Live events slow a driver down. If none can fail, only the first and the last say anything.
            forget = operation.only_launches and not self.can_fail
            for step in operation.steps:
                try:
                    natives.append(step(queue, wait_list))
                except OutOfMemory:  # some drivers allocate at first use
                    self.reclaim()
                    natives.append(step(queue, wait_list))
                if wait_list or not in_order:
                    wait_list = [] if in_order else natives[-1:]
                if forget and len(natives) > 2:
                    del natives[1]
        except Exception as error:
            if not natives:
                self._fail(command, error.with_traceback(None))
                return
            command.step_error = error.with_traceback(None)
        assert lane is not None
        command.native = natives.pop()
        command.earlier_natives, command.retire_after, command.order = natives or (), earlier or None, ()
        self.sent(command, lane)
        self.flush(lane)

    def sent(self, command: Command, lane: Lane) -> None:
        """Locked. The command's native event is in the lane."""
        command.lane, command.state = lane, SENT
        lane.pending.append(command)
        if not lane.watched:
            self.watch(lane)
        if command.record:
            command.record.start(lane.name)
        if command.hooks:
            self._want(command)
        if command.dependents:
            self.changed.append(command)

    # From sent to ended

    def poll(self) -> None:
        """Locked. Retire every command that the driver has ended."""
        for lane in list(self.busy):
            while lane.pending and lane.pending[0].state == ENDED:  # left by Ctrl-C
                lane.pending.popleft()
            if not lane.pending:
                continue
            self.flush(lane)
            if lane.in_order:
                self.settle(lane.pending[-1])
            else:
                for command in list(lane.pending):
                    self.settle(command)
                lane.pending = deque(command for command in lane.pending if command.state == SENT)
        self._propagate()

    def settle(self, command: Command, complete: bool = False) -> None:
        """Locked. Retire a sent command and those before it, as far as the driver has ended them.

        `complete` says that the driver has just reported it so.
        """
        if command.keep is not None and command.lane is not None:
            self._retire_direct(command.lane, command, complete)
            if command.state == ENDED:
                return
        stack = [command]
        while stack:
            first = stack[-1]
            lane = first.lane
            if first.state != SENT or lane is None:
                stack.pop()
                continue
            if lane.in_order:
                self._retire_direct(lane, first, False)
                if first.state != SENT:
                    continue
                first = lane.pending[0]
            if first.state == SENT:
                code = 0 if complete and first is command else self.native_status(first.native)
                if code > 0:
                    break
                earlier = first.retire_after
                while earlier and earlier[-1].state == ENDED:
                    earlier.pop()
                if earlier:
                    stack.append(earlier[-1])
                    continue
                self._retire(first, lane, code)
            if lane.in_order:
                lane.pending.popleft()
        if self.changed:
            self._propagate()

    def native_status(self, native: Handle) -> int:
        try:
            return self.status(native)
        except DriverError as error:  # a lost device, say
            return -abs(error.code or 1)

    def _retire_direct(self, lane: Lane, last: Command, complete: bool) -> None:
        """The common case of `_retire`: a run of direct commands that succeeded, with nothing to tell."""
        if lane.profiling or self.driver_failed:
            return
        pending, status, wanted = lane.pending, self.status, self.wanted
        try:
            # Where commands can't fail, one answer serves for all of them.
            known = not self.can_fail and (complete or (len(pending) > 1 and not status(last.native)))
            answered = last if complete else None
            while True:
                first = pending[0]
                if first.keep is None or (wanted and first in wanted):
                    return
                if not known and first is not answered and status(first.native):
                    return
                first.native = first.keep = None
                first.state = ENDED
                if pending.popleft() is last:
                    return
        except DriverError:
            pass

    def _retire(self, command: Command, lane: Lane, code: int) -> None:
        if self.can_fail and command.earlier_natives:
            try:
                code = min(code, *map(self.status, command.earlier_natives))
            except DriverError as refusal:
                code = -abs(refusal.code or 1)
        error = command.step_error
        if code < 0:
            error = DriverError(f"the driver aborted {command.describe()} with status {code}", code)
        if self.driver_failed:
            sources = command.sources or [kept for kept in command.keep or () if isinstance(kept, Command)]
            error = next((source.error for source in sources if source.error is not None), error)
        if error is not None:
            # From here on a command in the driver may have a failed source, which direct commands ignore.
            command.label = command.describe()
            self.driver_failed = True
            self.stop_direct_launches()
            if command.keep and (note := command.keep[0].note_failure) is not None:
                note(command, *command.keep[1:])
        elif lane.profiling:
            command.times = self._profile(command)
        self._end(command, error)

    def _profile(self, command: Command) -> Times | None:
        try:
            times = self.session.profile(command.native)
            if command.earlier_natives:
                return {**self.session.profile(command.earlier_natives[0]), "end": times["end"]}
        except DriverError:
            return None
        return times

    def end(self, command: Command, error: BaseException | None, times: Times | None = None) -> None:
        """End a command that is in the hands of the host. It is harmless if it has ended."""
        with self.lock:
            if command.state != ENDED:
                command.times = times
                self.working.discard(command)
                self._end(command, error)
                self._propagate()

    def fail(self, command: Command, error: BaseException) -> None:
        """Locked. Fail a command if it is still held."""
        if command.state == HELD:
            self._fail(command, error)
            self._propagate()

    def _fail(self, command: Command, error: BaseException) -> None:
        self._announce(command, GHOST, error)
        command.patient = True
        self._consider(command)

    def _end(self, command: Command, error: BaseException | None) -> None:
        command.order = command.earlier_natives = ()
        command.blockers = command.retire_after = command.native = None
        self.wanted.discard(command)
        if command.state == GHOST:
            command.state = ENDED
            self.changed.append(command)
        else:
            self._announce(command, ENDED, error)

    def _announce(self, command: Command, state: int, error: BaseException | None) -> None:
        """Waiters read `state` with no lock, so everything that they may expect is done before it is set."""
        command.error = error
        if command.operation is not None and command.operation.finish is not None:
            command.operation.finish(command)
        command.operation = command.keep = None
        command.sources = ()
        if command.record:
            command.record.end(command)
        if command.dependents:
            self.changed.append(command)
        command.state = state
        if hooks := command.hooks:
            command.hooks = None
            for hook in list(hooks):
                hook()
