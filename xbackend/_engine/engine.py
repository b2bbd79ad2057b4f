"""All that the rest of the core may ask of the engine, for one context."""

from __future__ import annotations

import contextlib
import functools
import itertools
import queue as queues
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar, cast

from .._base import fork
from .._base.errors import ClosedError, Error, StateError, Unsupported
from .._base.threads import Threads, pause_after
from .._base.tokens import new_token, notice
from ..plugin import RUNNING, Capability, DeviceInfo, Foreign, Handle, Interop, Session
from . import (
    awaiting,
    blocks,
    deadlocks,
    ending,
    failures,
    history,
    host_work,
    scheduler,
    sharing,
    stalls,
    streams,
    tasks,
    waiting,
)
from .history import HOST, Memory, Wrapper
from .operation import BESIDE, BY_HAND, NATIVE, ON_HOST, TAIL, Join, Operation, Span
from .serial import Serialized
from .state import BLOCKS, HELD, STATE, TODO, as_worker, is_reentered, next_number
from .timeline import (
    ENDED,
    OPEN,
    SENT,
    SEVERAL,
    Command,
    Device,
    QueueOrder,
    Stream,
    new_command,
)
from .waiting import FOREVER

T = TypeVar("T")

_TICK: Final = 4e-3
_RELIEVED_TICK: Final = 20e-3
_ASSIST_AFTER: Final = 300e-6
_numbers: Final = itertools.count(1)


class Engine(Device):
    """Any method may be called from any thread, or by a signal handler or finalizer that interrupts one."""

    def __init__(self, session: Session, info: DeviceInfo, name: str) -> None:
        if Capability.THREADS not in info.capabilities:
            session = cast(Session, Serialized(session, self.locked))
        super().__init__(session, info, (next(_numbers), name))
        self.callbacks = Threads("callbacks", 1, runs_callbacks=True)
        self.futures = Threads("futures", 1)
        self.future_callbacks = Threads("future-callbacks", 1, runs_callbacks=True)
        self.post = self.watcher.post
        """Runs a function, or a notice's subject, on the watcher's thread."""
        self._watched_futures = deadlocks.WatchedFutures()
        self._is_released = False

    def start(self, reclaim: Callable[[], object]) -> None:
        self.reclaim = reclaim
        self.watcher.start(self._tick)

    def check(self) -> None:
        if self.closed and self.closing_thread != threading.get_ident():
            raise fork.error() if STATE.forked else ClosedError("the context is closed")

    @property
    def forked(self) -> bool:
        return STATE.forked

    @property
    def is_tracing(self) -> bool:
        return STATE.tracer is not None

    def span(self, label: str) -> contextlib.AbstractContextManager[object]:
        """Show a block of host work in the trace."""
        return contextlib.nullcontext() if STATE.tracer is None else STATE.tracer.span(self.identity, label)

    # Calls to the plugin

    locked = scheduler.locked

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Make a quick call to the plugin, beside no enqueue. It raises once the context is closed."""
        self.check()
        result: T = self.locked(self._checked_call, function, arguments)
        return result

    def _checked_call(self, function: Callable[..., T], arguments: Sequence[Any]) -> T:
        self.check()
        return function(*arguments)

    @property
    def interop(self) -> Interop:
        if (interop := self.session.interop) is None:
            raise Unsupported("this backend offers no native objects")
        return interop

    def is_idle(self) -> bool:
        """In an operation's `send`: whether the driver has no work of this context's, ours or foreign."""
        for stream in self.busy:
            if stream.sent:
                return False
        return not self.shared

    def await_event(self, native: Handle) -> None:
        """In a command's `work`: wait for an event of an in-order queue of its own, or raise its failure."""
        if (host_help := self.session.host_help) is None:
            self.session.wait([native])
            return
        while not host_help.wait(native) and self.status(native) != 0:
            time.sleep(_ASSIST_AFTER)

    def together(self, threads: int, job: Callable[[], object]) -> None:
        """In a command's `work`: run a job here, and at the same time on the workers that are free."""
        seats = [job] * (threads - 1)
        errors: queues.SimpleQueue[BaseException | None] = queues.SimpleQueue()

        def take_seat() -> None:
            with contextlib.suppress(IndexError):
                errors.put(_error_of(seats.pop()))

        for _ in range(threads - 1):
            self.workers.submit(functools.partial(as_worker, take_seat))
        outcomes = [_error_of(job)]
        for _ in range(threads - 1):  # the others may be waiting for this one, so it doesn't wait for them
            try:
                seats.pop()
            except IndexError:
                outcomes.append(errors.get())
        for error in outcomes:
            if error is not None:
                raise error

    # Commands

    submit = scheduler.submit

    def submit_native(self, operation: Operation, queue: QueueOrder, wait_for: Sequence[Command]) -> Command:
        command = host_work.submit_native(self, operation, queue, wait_for, tasks.current_task())
        self.await_place(command)
        return command

    def start_work(self, command: Command) -> None:
        self.workers.submit(functools.partial(host_work.claim_and_work, command))

    def await_place(self, command: Command) -> None:
        if command.keeps_caller and not is_reentered():
            waiting.wait_until_sent(command, FOREVER, time.monotonic())
            self.locked(bool)  # another thread may still be sending the barriers behind it

    def cancel(self, command: Command) -> None:
        """Drop the work of a command whose result nobody will read, if it is still held."""
        scheduler.run(self, blocks.cancel, command)

    def user_event(self, label: str, origin: str, token: object, dropped: BaseException) -> Command:
        """Return a command that `resolve` ends. If the token dies first, it fails with `dropped`."""
        operation, command = Join(label), new_command(self, label)
        operation.where, command.origin = BY_HAND, origin
        command.notice = notice(token, self.post, functools.partial(self.resolve, command, dropped))
        return self.submit(operation, None, (), command)

    def resolve(self, command: Command, error: BaseException | None) -> bool:
        """End a user event. Return False if it has ended before."""
        return self.locked(blocks.resolve, command, error)

    def failed(self, label: str, error: BaseException) -> Command:
        """Return a command that never ran."""
        command = new_command(self, label)
        command.state, command.stream, command.error = ENDED, None, error
        return command

    @staticmethod
    def note_reported(command: Command) -> None:
        if not command.reported:
            command.reported = next_number()
            for job in command.when_reported:
                command.device.watcher.post(job)

    def progress(self, command: Command) -> str:
        """Return the value of the `Status` of a command that is not done."""
        state, native = command.state, command.native
        if state == SENT and native is not None:
            with contextlib.suppress(Error):
                return "submitted" if command.device.status(native) > RUNNING else "running"
        if command.origin and command.target is None:
            return "submitted"
        return "queued" if state < OPEN else "running"

    # Blocks hold their bytes from the start of an opening operation until the user leaves them.

    def new_block(self, origin: str, statement: object, otherwise: Callable[[], object]) -> Command:
        """`otherwise` is called if `statement` dies before the block is left."""
        block = new_command(self, "a map")
        block.origin, block.owner = origin, (threading.get_ident(), tasks.current_task())
        if statement is not None:
            block.notice = notice(statement, self.post, otherwise)
        return block

    def enter(
        self, block: Command, operation: Operation, queue: QueueOrder, wait_for: Sequence[Command]
    ) -> Command:
        """Return the command of the operation's one part, which opens the block."""
        waiting.refuse_if_reentered()
        operation.where, operation.place = BY_HAND, BESIDE
        BLOCKS.add(block)
        parts = self.submit(operation, queue, wait_for, block).parts
        return parts[0] if parts else block

    def leave(self, block: Command, closing: Operation, queue: QueueOrder, array: Span | None) -> None:
        """The end of the block follows the commands on its array, and fails if one that writes it does."""
        scheduler.run(self, blocks.leave, block, closing, queue, array)
        self.await_place(block)

    def abandon(self, block: Command, undo: Operation, error: BaseException | None) -> None:
        scheduler.run(self, blocks.abandon, block, undo, error)

    # Waiting

    done = staticmethod(waiting.advance)
    wait = staticmethod(waiting.wait)
    wait_until_sent = staticmethod(waiting.wait_until_sent)
    when_done = staticmethod(waiting.when_done)
    suspend = staticmethod(awaiting.suspend)
    look = waiting.look

    def may_wait(self) -> bool:
        return not is_reentered()

    def check_may_wait(self, commands: Sequence[Command] = ()) -> None:
        """Raise if this thread can't wait at all, or would wait for these for ever."""
        waiting.refuse_if_reentered()
        if commands and BLOCKS:
            deadlocks.refuse(commands, threading.get_ident())

    def watch_future(self, command: Command, future: object, fail: Callable[[StateError], object]) -> None:
        """Whoever waits for a future runs no code of ours, so the watcher fails it if it is deadlocked."""
        if BLOCKS:
            self.post(functools.partial(self._watched_futures.add, command, future, fail))

    # Memory

    def users(self, span: Span) -> list[Command]:
        """Return the pending commands that a write of these bytes would follow."""
        return [] if span[0].last.stream is None and not TODO else self.locked(history.users, span)

    def is_written(self, span: Span) -> bool:
        """Whether a command has yet to write these bytes, or has failed to."""
        return (span[0].last.stream is not None or bool(TODO)) and self.locked(_is_written, span)

    def version(self, span: Span) -> object:
        """Return what changes whenever a write to these bytes is enqueued, or None if nothing can tell."""
        memory: Memory = span[0]
        return None if memory.is_exposed or span[4] is not None or TODO else (memory.writer, memory.version)

    def may_use_arrays(self) -> bool:
        """It is False only if no command uses, or has failed to write, an array that is not a buffer's."""
        return HOST.last.stream is not None or bool(TODO)

    def clear_error(self, span: Span) -> None:
        """Accept the old contents of these bytes, as far as their failures are known by now."""
        self.look()
        if errors := self.locked(_known_errors, span):
            operation = Join("clear_error", (), [span])
            operation.accepts = errors
            self.submit(operation)

    def spoil(self, span: Span, error: BaseException) -> None:
        """Make new memory unreadable until it is written."""
        self.submit(Join("a write that has not happened", (), [span]), None, [self.failed("", error)])

    def free(self, span: Span, lease: object) -> None:
        """Refuse later commands on some memory, and let go of it when the earlier ones have ended."""
        scheduler.run(self, _free, span, lease)

    def successor(self, old: Memory, size: int, token: object) -> Memory | None:
        """Return a history for a new use of some memory, or None if its commands may never end."""
        if (last := old.final if old.is_freed else old.last) is SEVERAL:
            return self.locked(history.successor, old, last, size, token)
        return history.successor(old, last, size, token)

    def expose(self, memory: Memory, handle: Handle) -> None:
        """From now on native code can reach this memory, which the plugin calls `handle`."""
        scheduler.run(self, _expose, memory, handle)

    def add_wrapper(self, wrapper: Wrapper) -> None:
        scheduler.run(self, failures.add_wrapper, wrapper)

    # Queues, and what is shared with a binding

    def new_queue(self, name: str, out_of_order: bool, profiling: bool) -> QueueOrder:
        token = new_token()
        stream = self.call(streams.for_queue, self, token, name, out_of_order, profiling)
        self.home = self.home or stream
        return QueueOrder(stream, not out_of_order, token)

    def adopt_queue(self, name: str, foreign: Foreign) -> QueueOrder:
        stream = streams.over(self, foreign.handle, name, foreign.out_of_order, foreign.profiling)
        self.home = self.home or stream
        queue = QueueOrder(stream, not foreign.out_of_order, new_token())
        queue.was_lent = self.call(sharing.was_lent, stream)
        if not queue.was_lent:
            self.share(queue)
        return queue

    def share(self, queue: QueueOrder) -> Handle:
        """Return the native queue, which from now on may hold work that the engine doesn't know of."""
        self.call(streams.share, queue)
        return queue.home.native

    def flush(self, queue: QueueOrder) -> None:
        self.check()
        streams.flush(queue.home)

    def finish(self, queue: QueueOrder, limit: float) -> None:
        """Wait until all that is in a queue has ended."""
        home, last = queue.home, queue.last.stream
        if queue.in_order and not queue.others and not TODO and (last is None or last is home):
            with contextlib.suppress(IndexError):
                waiting.wait(home.sent[-1], limit)
            return
        operation = Join(f"the end of {home.name}")
        operation.place, operation.is_awaited = TAIL, True
        waiting.wait(self.submit(operation, queue), limit)
        self.locked(queue.prune)

    def unsent(self, queue: QueueOrder) -> list[Command]:
        """Return commands that are in the driver only when all of the queue's are."""
        self.look()
        commands: list[Command] = []
        self.call(queue.collect, TAIL, commands)
        return commands

    def adopt_event(self, native: Handle, is_set_by_host: bool) -> Command:
        self.check()
        command, stream = new_command(self, "a wrapped event"), Stream(self, None, "wrapped events")
        stream.is_shared, stream.is_set_by_host = True, is_set_by_host
        self.locked(_adopt, command, stream, native)
        waiting.advance(command)
        return command

    def native_event(self, command: Command) -> Handle:
        """Return the event of a command that has been sent. If its own is long gone, another stands in."""
        native, stream = command.native, command.stream
        if native is None or stream is None:
            stream = self.call(streams.side_stream, self, False, [])
            assert stream is not None
            native = self.call(self.session.marker, stream.native, ())
        streams.flush(stream)
        return native

    # Closing

    def refuse_new_work(self) -> None:
        """The first step of closing. It fails all that only a user could have ended."""
        self.closed, self.is_plain = True, False
        scheduler.run(self, blocks.fail_all, self)

    def may_close(self) -> bool:
        """Closing waits for the workers and for native functions, so those can't wait for it."""
        own = [each.action for each in stalls.own_blocks()]
        is_working = any(action is not None and action.where == NATIVE for action in own)
        return not is_reentered() and not self.workers.is_current and not is_working

    def drain(self, limit: float = FOREVER) -> None:
        """Wait until none of the commands so far is in the driver or a worker, nor, once closed, held."""
        began = time.monotonic()
        waiting.refuse_if_reentered()
        while commands := self.locked(self._unfinished):
            for command in commands:
                waiting.wait(command, limit, began)
            if not self.closed:  # other threads may never stop enqueueing
                return

    def run_callback(self, callback: Callable[[], object]) -> None:
        """On the callback thread: run one that was added before closing began, and may use the context."""
        self.closing_thread = None if self._is_released else threading.get_ident()
        try:
            callback()
        finally:
            self.closing_thread = None

    def await_callbacks(self, patience: float | None) -> bool:
        """Wait for the callbacks that are due. Return False if one takes over `patience` seconds."""
        return all(each.wait(patience) for each in (self.futures, self.future_callbacks, self.callbacks))

    def stop_threads(self, patience: float) -> None:
        self._is_released, self.closing_thread = True, None
        self.watcher.stop()
        self._watched_futures.clear()
        self.workers.stop()
        for threads in (self.futures, self.future_callbacks, self.callbacks):
            threads.stop(patience)

    def close_session(self) -> None:
        self.locked(self._release)
        self.session.close()

    def _release(self) -> None:
        history.prune(HOST)  # or ended commands there would keep this context
        if HOST.failures:
            HOST.failures.forget_lapsed()
        streams.close(self)

    def _unfinished(self) -> list[Command]:
        free = [stream for stream in self.busy if self.closed or not stream.gates]
        found = [stream.sent[-1] for stream in free if stream.sent and stream.native is not None]
        for command in HELD:
            # A native function may itself be waiting, for the caller or for what the caller will do next.
            awaited = (ON_HOST, NATIVE) if self.closed else (ON_HOST,)
            is_working = command.state == OPEN and command.action and command.action.where in awaited
            if (is_working or (self.closed and not command.is_done)) and stalls.needs(command, self):
                found.append(command)
        return found

    def _tick(self) -> float | None:
        """The watcher's turn: retire what has ended, and return how long to sleep."""
        pause = self.locked(self._poll)
        next_look = self._watched_futures.look()
        return next_look if pause is None else pause

    def _poll(self) -> float | None:
        watcher, wanted = self.watcher, len(self.wanted)
        ending.poll_all(self)
        now = time.monotonic()
        if len(self.wanted) != wanted or TODO:
            watcher.since = now
        pause, watcher.is_relieved = _RELIEVED_TICK if watcher.is_relieved else _TICK, False
        if self.wanted:
            pause = pause_after(now - watcher.since)
            for stream in self.busy if now - watcher.since > _ASSIST_AFTER else ():
                waiting.assist(stream)
        pause = max(pause, 5e-6 * len(self.busy))  # polling very many streams must not fill a core
        watcher.is_dozing = pause > 120e-6 or not self.busy
        watcher.is_parked = not self.busy
        return None if watcher.is_parked else pause


def _error_of(job: Callable[[], object]) -> BaseException | None:
    try:
        job()
    except BaseException as error:
        return error
    return None


def _is_written(span: Span) -> bool:
    table = span[0].failures
    if history.writers(span) or (table and table.find(span, next_number()) is not None):
        return True
    # A call that has interrupted the engine may have left commands that are not yet in any history.
    return any(
        other[0] is span[0]
        for item in TODO.copy()
        if type(item) is Command
        for other in item.operation.writes
    )


def _known_errors(span: Span) -> list[BaseException]:
    errors = span[0].failures.errors(span) if span[0].failures else []
    return errors + [other.error for other in history.writers(span) if other.error is not None]


def _free(span: Span, lease: object) -> None:
    """The job holds the lease, so the pool can't hand the memory on before the calls ahead of this one."""
    memory, wrapper = span[0], span[4]
    last = memory.last if wrapper is None else SEVERAL
    for command in history.users(span) if last is SEVERAL else [last] if last.stream else ():
        command.keep, command.is_plain = (command.keep, memory.token if wrapper is None else lease), False
    if wrapper is None:
        memory.is_freed, memory.final, memory.last, memory.token = True, last, SEVERAL, None
    else:
        wrapper.freed, wrapper.native = next_number(), None


def _expose(memory: Memory, handle: Handle) -> None:
    memory.is_exposed, memory.handle, memory.last = True, handle, SEVERAL


def _adopt(command: Command, stream: Stream, native: Handle) -> None:
    streams.watch(stream)
    command.native, command.stream, command.number, command.state = native, stream, next_number(), SENT
    stream.sent.append(command)
