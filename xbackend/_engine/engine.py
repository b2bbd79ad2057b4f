"""The front door: all that the rest of the core may ask of the engine, for one context."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable, Generator
from typing import Any, Final, TypeVar, cast

from .._base import fork
from .._base.errors import ClosedError, Error, Unsupported
from .._base.threads import Threads, pause_after
from .._base.tokens import new_token, notice
from ..plugin import RUNNING, Capability, DeviceInfo, Foreign, Handle, Interop, Session
from . import awaiting, releasing, scheduler, stuck, waiting, working
from .command import (
    ENDED,
    GHOST,
    HELD,
    LINKED,
    NO_COMMANDS,
    SENDING,
    SENT,
    WORKING,
    Command,
    Lane,
    Stream,
    command_for,
)
from .driver import Driver
from .operation import BESIDE, NOWHERE, TAIL, Operation
from .ranges import HOST, Span
from .serial import Serialized
from .tracing import Tracer
from .worklist import WORK

T = TypeVar("T")

FOREVER: Final = float("inf")
_CALLBACK_PATIENCE: Final = 2.0
_TICK: Final = 4e-3
_RELIEVED_TICK: Final = 20e-3
_LEND_AFTER: Final = 300e-6
_numbers: Final = itertools.count(1)


class Engine:
    """Any method may be called from any thread, or by a signal handler or finalizer that interrupts one."""

    def __init__(self, session: Session, info: DeviceInfo, name: str) -> None:
        if Capability.THREADS not in info.capabilities:
            session = cast(Session, Serialized(session, WORK.lock))
        self.session = session
        self.info = info
        self.capabilities = info.capabilities
        self.driver = driver = Driver(session, info, (next(_numbers), name))
        self.workers = driver.workers
        self.callbacks = Threads("callbacks", 1)
        self.futures = Threads("futures", 1)
        self.future_callbacks = Threads("future-callbacks", 1)
        self.post = driver.watcher.post
        """Runs a function, or a notice's subject, on the watcher's thread."""
        self.closed = False
        self._session_closed = False

    def start(self, reclaim: Callable[[], object]) -> None:
        """`reclaim` frees idle memory, when the driver has none for a command."""
        self.driver.reclaim = reclaim
        self.driver.watcher.start(self._tick)

    @property
    def forked(self) -> bool:
        return WORK.forked

    def check(self) -> None:
        if self.closed:
            raise fork.error() if WORK.forked else ClosedError("the context is closed")

    def exclusively(self, function: Callable[..., T], *arguments: Any) -> T:
        """Make a quick call to the plugin, beside no enqueue. It is for a command's `work`."""
        with WORK.lock:
            return function(*arguments)

    def await_event(self, native: Handle) -> None:
        """In a command's `work`: wait for an event of an in-order queue of its own, or raise its failure."""
        if (host_help := self.driver.host_help) is None:
            self.session.wait([native])
            return
        while not host_help.wait(native):
            if self.session.status(native) == 0:
                return
            time.sleep(_LEND_AFTER)

    def together(self, threads: int, job: Callable[[], object]) -> None:
        """In a command's `work`: run a job here, and at the same time on workers that are free."""
        working.together(self.workers, threads, job)

    @property
    def interop(self) -> Interop:
        if (interop := self.session.interop) is None:
            raise Unsupported("this backend offers no native objects")
        return interop

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """The same for anything else, so it raises once the context is closed."""
        self.check()
        with WORK.lock:
            self.check()
            return function(*arguments)

    # Commands

    def submit(
        self, operation: Operation, stream: Stream | None = None, wait_for: list[Command] = NO_COMMANDS
    ) -> Command:
        """Order an operation after its conflicts and its stream, and run it when it may."""
        command = command_for(self.driver, operation)
        self._start(command, stream, wait_for)
        return command

    def _start(self, command: Command, stream: Stream | None, wait_for: list[Command]) -> None:
        if self.closed:
            self.check()
        command.queued_on, command.sources, command.unseen = stream, wait_for, True
        scheduler.run(self.driver, command)
        command.unseen = False
        if command.refused and command.error is not None:
            raise command.error

    def tail(self, stream: Stream) -> Command:
        """A command that ends when all that is in a stream has."""
        fence, pending = stream.fence, stream.lane.pending
        if fence is not None and not stream.out_of_order and not WORK.jobs and fence.lane is stream.lane:
            with contextlib.suppress(IndexError):
                if fence.state == ENDED or (fence.state == SENT and pending[-1] is fence):
                    return pending[-1] if pending else fence
        operation = Operation(f"the end of {stream.name}", NOWHERE)
        operation.place, operation.attended = TAIL, True
        return self.submit(operation, stream)

    def outside(self, label: str, origin: str, token: object, dropped: BaseException) -> Command:
        """A command that the caller ends with `resolve`. If the token dies first, it fails with `dropped`."""
        command = command_for(self.driver, Operation(label, NOWHERE))
        command.by_hand, command.origin = True, origin
        command.notice = notice(token, self.post, functools.partial(self.resolve, command, dropped))
        self._start(command, None, NO_COMMANDS)
        return command

    def imaginary(self, label: str, error: BaseException) -> Command:
        """Stands for a command that will never be one. Waiting for it raises."""
        command = command_for(self.driver, Operation(label, NOWHERE))
        command.state, command.error, command.imaginary = ENDED, error, True
        return command

    def resolve(self, command: Command, error: BaseException | None) -> bool:
        """End a command made by `outside`. False if it had ended."""
        if WORK.forked:
            raise fork.error()
        try:
            with WORK.lock:
                if command.concluded or command.verdict is not None or command.state >= GHOST:
                    return False
                command.doom, command.concluded = error, True
                WORK.jobs.append(command)
            scheduler.run(self.driver, command)
        except BaseException:
            self.driver.watcher.hurry()
            raise
        return True

    # Blocks, which hold their accesses from the start of a first operation until the user leaves them

    def new_block(self, operation: Operation, origin: str) -> Command:
        """The operation's one part opens the block."""
        operation.place = BESIDE
        block = command_for(self.driver, operation)
        block.by_hand, block.origin = True, origin
        block.owner = threading.get_ident(), awaiting.current_task()
        return block

    def enter(self, block: Command, stream: Stream, wait_for: list[Command]) -> Command:
        """Return the command that opens it."""
        assert block.prelude is not None
        opening = block.prelude[0]
        stuck.blocks.add(block)
        self._start(block, stream, wait_for)
        return opening

    def guard(self, block: Command, statement: object, otherwise: Callable[[], object]) -> None:
        """Have a function called if `statement` dies before the block is left."""
        block.notice = notice(statement, self.post, otherwise)

    def leave(self, block: Command, last: Operation) -> None:
        scheduler.run(self.driver, functools.partial(releasing.leave, block, last))

    def abandon(self, block: Command, undo: Operation, error: BaseException | None) -> None:
        """Leave with nothing written back. The bytes fail with `error` or, with none, stay as they were."""
        undoing = command_for(self.driver, undo)
        scheduler.run(self.driver, functools.partial(releasing.abandon, block, undoing, error))

    # Waiting

    def done(self, command: Command) -> bool:
        return waiting.advance(command)

    def wait(self, command: Command, limit: float = FOREVER, began: float = 0.0) -> None:
        """Return when the command is done, whether or not it failed. The limit counts from `began`."""
        if command.state < GHOST:
            waiting.wait(command, limit, began)

    def wait_until_sent(self, command: Command, limit: float, began: float = 0.0) -> None:
        waiting.wait_until_sent(command, limit, began or time.monotonic())

    def suspend(self, command: Command, limit: float = FOREVER) -> Generator[Any, Any, None]:
        return awaiting.suspend(command, limit)

    def when_done(self, command: Command, hook: Callable[[], object]) -> None:
        """The hook runs under the lock, and perhaps twice: it should only hand work to a thread."""
        waiting.when_done(command, hook)

    def after(self, commands: list[Command], hook: Callable[[], object]) -> None:
        """The same, for when all of these have ended."""
        join = command_for(self.driver, Operation("a wait", NOWHERE))
        join.hooks = {hook: None}
        scheduler.run(self.driver, functools.partial(scheduler.start_unrecorded, join, commands, NO_COMMANDS))

    def is_idle(self) -> bool:
        """In an operation's `send`: whether the driver has no work of this context's, ours or foreign."""
        driver = self.driver
        return not driver.shared_lanes and not any(lane.pending for lane in list(driver.busy))

    def may_wait(self) -> bool:
        return not WORK.is_reentered()

    def may_close(self) -> bool:
        """Closing waits for the workers, so two of them would wait for each other."""
        return self.may_wait() and not self.workers.is_current

    def check_may_wait(self, commands: list[Command] = NO_COMMANDS) -> None:
        """Raise if this thread can't wait at all, or would wait for these for ever."""
        waiting.refuse_if_reentered()
        if commands and stuck.blocks:
            stuck.refuse_deadlock(commands)

    def progress(self, command: Command) -> str:
        """The value of the `Status` of a command that is not done."""
        state, native = command.state, command.native
        if (state <= HELD or state == SENDING) and not command.by_hand:
            return "queued"
        if state == SENT and native is not None:
            with contextlib.suppress(Error):
                return "submitted" if self.driver.status(native) > RUNNING else "running"
        return "running" if state == WORKING or not command.origin else "submitted"

    def note_reported(self, command: Command) -> None:
        command.reported = True

    def look(self) -> None:
        """Retire what the driver has ended."""
        waiting.look(self.driver)

    # Memory

    def pending(self, span: Span) -> list[Command]:
        """The commands that a write of these bytes would follow."""
        with WORK.lock:
            return span.memory.ranges.pending(span.start, span.stop)

    def may_write_arrays(self) -> bool:
        """False only if `writers` would find none for any host array."""
        return HOST.ranges.written or bool(WORK.jobs)

    def writers(self, span: Span) -> list[Command]:
        """The commands that have yet to write these bytes, or have failed to."""
        ranges = span.memory.ranges
        with WORK.lock:
            found = [
                segment.writer
                for segment in ranges.overlapping(span.start, span.stop)
                if segment.writer is not None
                and (segment.writer.state != ENDED or segment.is_spoiled(ranges.is_host))
            ]
            for job in list(WORK.jobs) if WORK.jobs else ():  # left by Ctrl-C, or by the caller's arrival
                if isinstance(job, Command) and job.state <= LINKED and job.operation is not None:
                    found += [job for other in job.operation.writes if other.overlaps(span)]
        return found

    def free(self, span: Span) -> None:
        """Let go of the memory's lease once nothing can need it."""
        scheduler.run(self.driver, functools.partial(releasing.free, span, self._keeper(span)))
        span.memory.freed = True

    def keep(self, span: Span) -> None:
        """From now on the memory's lease lives for as long as any command on it, earlier or later."""
        span.memory.ranges.kept = True
        scheduler.run(self.driver, functools.partial(releasing.keep, span, self._keeper(span)))

    def _keeper(self, span: Span) -> Command:
        keeping = Operation("the end of a buffer's commands", NOWHERE)
        keeping.keep = span.memory.lease
        return command_for(self.driver, keeping)

    def expose(self, span: Span) -> None:
        span.memory.ranges.exposed = span.memory.ranges.kept = True

    # Queues, and what is shared with a binding

    def new_stream(self, name: str, out_of_order: bool, profiling: bool) -> Stream:
        token = new_token()
        lane: Lane = self.call(self.driver.lane_for, token, name, out_of_order, profiling)
        self.driver.home = self.driver.home or lane
        return Stream(lane, out_of_order, token)

    def adopt_stream(self, name: str, foreign: Foreign) -> Stream:
        lane = Lane(foreign.handle, name, not foreign.out_of_order, foreign.profiling)
        stream = Stream(lane, foreign.out_of_order, new_token())
        self.driver.home = self.driver.home or lane
        self.share(stream)
        return stream

    def share(self, stream: Stream) -> Handle:
        """Return the native queue, which from now on may hold work that the engine doesn't know of."""
        self.call(self.driver.share, stream)
        return stream.lane.native

    def unsent(self, stream: Stream) -> list[Command]:
        """Commands that are in the driver only when all of the stream's are."""
        self.look()
        order: list[Command] = []
        self.call(stream.collect, TAIL, order)
        return order

    def flush(self, stream: Stream) -> None:
        self.call(self.driver.flush, stream.lane)

    def adopt_event(self, native: Handle, set_by_host: bool) -> Command:
        self.check()
        command = command_for(self.driver, Operation("a wrapped event"))
        command.native, command.opaque, command.operation = native, set_by_host, None
        scheduler.run(self.driver, functools.partial(_adopt, command))
        waiting.advance(command)
        return command

    def native_event(self, command: Command) -> Handle:
        """Of a command that has been sent. If its own is long gone, another stands in."""
        native, lane = command.native, command.lane
        if native is None or lane is None:
            lane = self.call(self.driver.idle_lane)
            native = self.call(self.session.marker, lane.native, ())
        self.call(self.driver.flush, lane)
        return native

    # Traces

    @property
    def is_tracing(self) -> bool:
        return self.driver.tracer is not None

    def set_tracer(self, tracer: Tracer | None) -> None:
        driver = self.driver
        timed = tracer is not None and Capability.PROFILING in self.capabilities
        driver.tracer, driver.times_wanted = tracer, timed
        driver.has_shortcut = tracer is None and not self.closed

    def span(self, label: str) -> contextlib.AbstractContextManager[object]:
        """Show a block of host work in the trace."""
        tracer = self.driver.tracer
        return contextlib.nullcontext() if tracer is None else tracer.span(self.driver.identity, label)

    # Closing

    def refuse_new_work(self) -> None:
        """The first half of closing. It fails all that only a user could have ended."""
        self.closed = True
        scheduler.run(self.driver, functools.partial(releasing.refuse_new_work, self.driver))

    def drain(self, limit: float = FOREVER) -> None:
        """Wait until none of the commands so far is in the driver or a worker, nor, once closed, held."""
        driver, began = self.driver, time.monotonic()
        waiting.refuse_if_reentered()
        known: list[Command] | None = None
        while True:
            self.workers.run_orphans()
            self.look()
            with WORK.lock:
                lanes = [lane for lane in driver.busy if lane.pending and lane.native is not None]
                if known is None or self.closed:  # other threads may never stop enqueueing
                    known = [*[other for lane in lanes for other in lane.pending], *driver.unsent]
                known = [other for other in known if other.state < GHOST]
                left = [other for other in known if self.closed or other.state in (SENT, WORKING)]
            if not left:
                return
            waiting.advance(left[0])
            elapsed = time.monotonic() - began
            if elapsed >= limit:
                raise TimeoutError(f"timed out after {limit:g} s: {left[0].describe()} has not ended")
            for lane in lanes if elapsed > 1e-3 else []:
                driver.lend(lane)
            time.sleep(pause_after(elapsed))

    def stop_threads(self) -> None:
        driver = self.driver
        driver.watcher.stop()
        self.workers.stop()
        for threads in (self.futures, self.future_callbacks, self.callbacks):
            threads.stop(_CALLBACK_PATIENCE)

    def close_session(self) -> None:
        scheduler.run(self.driver, HOST.ranges.compact)  # or ended commands there would keep this context
        with WORK.lock:
            self.driver.drop_lanes()
            if self._session_closed:
                return
            self._session_closed = True
        self.session.close()

    def _tick(self) -> float | None:
        """The watcher's turn: retire what has ended, and return how long to sleep."""
        driver = self.driver
        watcher, wanted = driver.watcher, len(driver.wanted)
        self.look()
        with WORK.lock:
            now = time.monotonic()
            if len(driver.wanted) != wanted:
                watcher.since = now
            pause, watcher.relieved = _RELIEVED_TICK if watcher.relieved else _TICK, False
            if driver.wanted:
                pause = pause_after(now - watcher.since)
                for lane in list(driver.busy) if now - watcher.since > _LEND_AFTER else []:
                    driver.lend(lane)
            # An out-of-order lane is searched from end to end, which must not fill a core.
            searched = [len(lane.pending) for lane in list(driver.busy) if not lane.in_order]
            pause = max(pause, 5e-6 * sum(searched))
            watcher.dozing = pause > 120e-6 or not driver.busy
            watcher.parked = not driver.busy
            return None if watcher.parked else pause


def _adopt(command: Command) -> None:
    lane = command.driver.foreign_lane
    command.driver.watch(lane)
    if command.state != SENT:
        command.lane, command.state = lane, SENT
        lane.pending.append(command)
