"""What a sloppy driver could get wrong, each with the checks that must all turn red for it."""

import contextlib
import inspect
import re
import threading
import time
import weakref

import numpy as np

from xbackend import BuildError
from xbackend.plugin import COMPLETE, QUEUED, RUNNING, SUBMITTED, DriverError
from xbackend_conformance._check import all_checks
from xbackend_conformance._patterns import select

from .wrapper import Command, Ticket, Wrapper

CHECKS = all_checks().values()
FAULTS = {}
GATED = {
    check.body: check
    for check in CHECKS
    if check.level == "driver"
    and not check.backends
    and re.search(r"gate\b|user_event\(|watched_|terminated_kernel|waits_for_", inspect.getsource(check.body))
}.values()
"""One form of each check that uses a gate."""

LATE = 0.03
TRANSFERS = ("write", "read", "copy")
ACCESSES = ("kernel", *TRANSFERS, "fill")
COMMANDS = (*ACCESSES, "map", "unmap", "marker", "barrier")


def plant(catches, name=None, base="opencl:intel", **settings):
    """Register a fault. `catches` has ids without `driver.`; `base` is a driver that passes those checks."""

    def register(cls):
        reached = [check for check in CHECKS if cls.reaches(check, base.partition(":")[0])]
        checks = select(reached, "driver", [f"driver.{id}" for id in catches.split()])
        fault = type(name or cls.__name__, (cls,), {"checks": checks, "base": base, **settings})
        FAULTS[fault.__name__] = fault
        return cls

    return register


def size(command):
    args = command.args
    return (
        args["nbytes"] if "nbytes" in args else args["source" if command.kind == "write" else "target"].size
    )


def resize(command, nbytes):
    key = {"write": "source", "read": "target"}.get(command.kind)
    if key:  # may reach past the array, into the guard bytes of its base
        command.args[key] = np.lib.stride_tricks.as_strided(command.args[key], (nbytes,))
    else:
        command.args["nbytes"] = nbytes


# Dependencies


class IgnoresWaitList(Wrapper):
    def receive(self, command):
        if command.kind == self.kind:
            command.wait_for = []
        self.submit(command)


_ALSO_CAUGHT = {
    "kernel": """
    user_event.holds_several_queues user_event.set_in_reverse_order user_event.releases_only_its_own
    user_event.set_from_another_thread wait_list.repeated_entry threads.wait_for_one_command
    """,
    "read": "wait_list.fan_out copy.pipeline",
    "fill": "user_event.one_failure_among_several",
    "marker": "marker.waits_for_list",
    "barrier": """
    barrier.waits_for_list barrier.list_holds_back_later_commands barrier.holds_back_past_later_barrier
    """,
}
for _kind in COMMANDS:
    _catches = f"user_event.holds_back[{_kind}] wait_list.holds_back[{_kind}] {_ALSO_CAUGHT.get(_kind, '')}"
    if _kind in ACCESSES:
        _catches += (
            f" wait_list.within_out_of_order_queue[{_kind}] user_event.terminated_does_not_run[{_kind}]"
        )
    plant(_catches, f"IgnoresWaitListOf{_kind.title()}", kind=_kind)(IgnoresWaitList)


class ForgetsDependencyOn(Wrapper):
    def receive(self, command):
        command.wait_for = [other for other in command.wait_for if other.kind != self.kind]
        self.submit(command)


for _kind in COMMANDS:
    _catches = f"wait_list.accepts_any_command[{_kind}]"
    if _kind in ACCESSES:
        _catches += f" wait_list.orders_memory_access[{_kind}]"
    plant(_catches, f"ForgetsDependencyOn{_kind.title()}", kind=_kind)(ForgetsDependencyOn)


@plant("user_event.wide_wait_list[2] wait_list.diamond[right]", "ReadsOnlyFirstOfWaitList", part=slice(1))
@plant(
    "wait_list.every_entry_counts[2] wait_list.diamond[left]", "ReadsOnlyLastOfWaitList", part=slice(-1, None)
)
@plant("user_event.wide_wait_list[9] wait_list.every_entry_counts[9]", "WaitListHolds8", part=slice(8))
@plant(
    "user_event.wide_wait_list[300] wait_list.every_entry_counts[300]", "WaitListHolds255", part=slice(255)
)
class TruncatesWaitList(Wrapper):
    def receive(self, command):
        command.wait_for = command.wait_for[self.part]
        self.submit(command)


@plant("""
    wait_list.chain_across_queues graph.matches_model marker.orders_another_queue
    threads.hand_over_events profiling.starts_after_dependency
    """)
class IgnoresEventsOfOtherQueues(Wrapper):
    def receive(self, command):
        command.wait_for = [other for other in command.wait_for if other.queue in (None, command.queue)]
        self.submit(command)


@plant("user_event.already_failed_dependency")
class DropsEndedDependencies(Wrapper):
    def receive(self, command):
        command.wait_for = [other for other in command.wait_for if self.state(other) > COMPLETE]
        self.submit(command)


@plant("wait_list.complete_entries user_event.already_complete")
class LosesCommandBehindCompleteEvent(Wrapper):
    """It misses the notification that came before it subscribed."""

    def receive(self, command):
        late = command.wait_for and all(self.state(other) == COMPLETE for other in command.wait_for)
        (self.skip if late else self.submit)(command)


@plant("wait_list.rejects_other_context")
class AcceptsForeignEvents(Wrapper):
    def submit(self, command):
        try:
            super().submit(command)
        except DriverError:
            self.complete_at_once(command)


# With no user events, a kernel is the gate.
for _kind in ("kernel", "copy"):
    _catches = f"wait_list.holds_back[{_kind}] wait_list.within_out_of_order_queue[{_kind}]"
    plant(_catches, f"SyclIgnoresWaitListOf{_kind.title()}", "sycl:intel", kind=_kind)(IgnoresWaitList)


# Queues, markers and barriers


@plant("""
    queue.in_order_holds_back[kernel] queue.in_order_holds_back[write] queue.in_order_holds_back[read]
    queue.in_order_holds_back[copy] queue.in_order_holds_back[fill] queue.in_order_holds_back[map]
    queue.in_order_holds_back[unmap]
    """)
class AllQueuesOutOfOrder(Wrapper):
    def create_queue(self, *, out_of_order=False, profiling=False):
        return super().create_queue(out_of_order=True, profiling=profiling)


@plant("queue.in_order_despite_wait_list")
class WaitListReplacesQueueOrder(Wrapper):
    def receive(self, command):
        if command.wait_for:
            command.queue = self.create_queue().native
        self.submit(command)


@plant("""
    queue.in_order_holds_back[marker] queue.in_order_holds_back[barrier]
    marker.waits_for_earlier_commands barrier.waits_for_earlier_commands
    """)
class MarkersCompleteAtOnce(Wrapper):
    def receive(self, command):
        empty = command.kind in ("marker", "barrier") and not command.wait_for
        (self.complete_at_once if empty else self.submit)(command)


@plant("marker.waits_for_earlier_commands[out_of_order] barrier.waits_for_earlier_commands[out_of_order]")
class MarkersWaitOnlyForLatest(Wrapper):
    def receive(self, command):
        if command.kind in ("marker", "barrier") and not command.wait_for:
            command.kind = "marker"
            command.wait_for = [other for other in self.history if other.queue == command.queue][-1:]
        self.submit(command)


@plant("barrier.holds_back_later_commands barrier.series event.tells_its_command[barrier]")
class BarrierIsOnlyAMarker(Wrapper):
    def barrier(self, queue, wait_for):
        return self.marker(queue, wait_for)


@plant("marker.in_empty_queue barrier.in_empty_queue")
class MarkerNeedsAnEarlierCommand(Wrapper):
    def receive(self, command):
        if command.kind in ("marker", "barrier") and all(
            other.queue != command.queue for other in self.history
        ):
            raise DriverError("no command to attach it to")
        self.submit(command)


@plant("queue.deep_backlog", "RingOf1024Overflows", capacity=1024)
@plant("queue.in_order_results threads.launch", "RingOf64Overflows", capacity=64)
@plant("queue.out_of_order_runs_everything threads.set_user_events", "RingOf16Overflows", capacity=16)
class RingOverflows(Wrapper):
    """It loses the commands that come when a queue's ring has gone round."""

    def receive(self, command):
        count = sum(other.queue is command.queue for other in self.history)
        lost = self.capacity <= count < self.capacity + 5 and command.kind in ("kernel", "fill")
        (self.skip if lost else self.submit)(command)


@plant("queue.many_queues")
class SixteenQueuesAtMost(Wrapper):
    created = 0

    def create_queue(self, **properties):
        self.created += 1
        if self.created > 16:
            raise DriverError("out of resources", -5)
        return super().create_queue(**properties)


@plant("queue.independent_progress")
class OneHardwareQueue(Wrapper):
    def receive(self, command):
        command.wait_for += self.history[-1:]
        self.submit(command)


class Batches(Wrapper):
    """Keeps commands until a flush, which is legal. Its subclasses lose something on the way."""

    def __init__(self, inner):
        super().__init__(inner)
        self.batch = []

    def receive(self, command):
        self.batch.append(command)

    def drain(self):
        while self.batch:
            self.submit(self.batch.pop(0))

    def flush(self, queue):
        self.drain()
        super().flush(queue)

    def finish(self, queue):
        self.drain()
        super().finish(queue)

    def wait(self, events):
        self.drain()
        super().wait(events)


@plant("queue.flush_starts_work user_event.releases_without_further_call")
class FlushDoesNothing(Batches):
    def flush(self, queue):
        pass


@plant("event.wait_flushes")
class WaitDoesNotFlush(Batches):
    def wait(self, events):
        if flushed := [ticket for ticket in events if ticket.command.native]:
            Wrapper.wait(self, flushed)


@plant(
    "event.released_in_flight", "ReleasingEventCancels", owner=staticmethod(lambda command: command.ticket)
)
@plant("queue.released_in_flight", "ReleasingQueueCancels", owner=staticmethod(lambda command: command.line))
@plant("kernel.released_in_flight", "ReleasingKernelCancels", owner=staticmethod(lambda c: c.args["owner"]))
class ReleasingCancels(Batches):
    def submit(self, command):
        lost = command.kind == "kernel" and self.owner(command)() is None
        (self.skip if lost else super().submit)(command)


@plant("queue.others_outlive_release")
class ReleasingQueueStopsAll(Wrapper):
    """Once a queue has been released with work in flight, no command is seen to end."""

    stopped = False

    def receive(self, command):
        self.submit(command)
        weakref.finalize(command.line(), self.released, command).atexit = False

    def released(self, command):
        self.stopped |= self.state(command) > COMPLETE

    def status(self, event):
        return SUBMITTED if self.stopped else super().status(event)


@plant("wait_list.released_entry user_event.released_after_set")
class ReleasedEventEndsTheWait(Wrapper):
    """Releasing an event lets the commands go that had it in their list."""

    def receive(self, command):
        if command.wait_for:
            listed, relay = (
                command.wait_for,
                Command("user_event", native=self.inner.native_events.user_event()),
            )
            command.wait_for = [relay]
            self.submit(command)
            for other in listed:
                weakref.finalize(other.ticket(), self.let_go, relay)
            self.inner.native_events.set_callback(listed[-1].native, COMPLETE, lambda *_: self.let_go(relay))
        else:
            self.submit(command)

    def let_go(self, relay):
        with contextlib.suppress(DriverError):
            self.inner.native_events.set_user_event(relay.native, COMPLETE)


@plant("kernel.arguments_captured")
class ReadsArgumentsAtFlush(Batches):
    def submit(self, command):
        if command.kind == "kernel":
            command.args["values"] = command.args["owner"]().arguments
        super().submit(command)


@plant("fill.pattern_captured")
class SharesOnePatternBuffer(Batches):
    def submit(self, command):
        if command.kind == "fill":
            command.args["pattern"] = [other for other in self.history if other.kind == "fill"][-1].args[
                "pattern"
            ]
        super().submit(command)


@plant("queue.finish_completes_everything queue.finish_blocks")
class FinishReturnsAtOnce(Batches):
    def finish(self, queue):
        pass


@plant("queue.finish_blocks[out_of_order]")
class FinishWaitsOnlyForLatest(Wrapper):
    def finish(self, queue):
        self.inner.wait([[other.native for other in self.history if other.queue is queue.native][-1]])


@plant("queue.flush_does_not_wait")
class FlushIsFinish(Wrapper):
    flush = Wrapper.finish


@plant("queue.finish_ignores_other_queues")
class FinishIsDeviceWide(Wrapper):
    def finish(self, queue):
        self.inner.wait([other.native for other in self.history])


# Waits and statuses


@plant("event.wait_ignores_later_commands")
class WaitIsFinish(Wrapper):
    def wait(self, events):
        for ticket in events:
            self.inner.finish(ticket.command.queue)


@plant("event.wait_blocks[middle] event.wait_blocks[last]", "WaitsOnlyForFirst", part=slice(1))
@plant("event.wait_blocks[first]", "WaitsOnlyForLast", part=slice(-1, None))
class TruncatesWait(Wrapper):
    def wait(self, events):
        super().wait(events[self.part])


@plant("event.wait_again")
class WaitConsumesEvent(Wrapper):
    def wait(self, events):
        if any(hasattr(ticket, "consumed") for ticket in events):
            raise DriverError("invalid event", -58)
        super().wait(events)
        for ticket in events:
            ticket.consumed = True


@plant("user_event.wakes_every_waiter")
class WaitSkipsUserEvents(Wrapper):
    def wait(self, events):
        if commands := [ticket for ticket in events if ticket.command.kind != "user_event"]:
            super().wait(commands)


@plant("user_event.wait_reports_termination user_event.failure_wakes_waiter")
class WaitHidesFailure(Wrapper):
    def wait(self, events):
        with contextlib.suppress(DriverError):
            super().wait(events)


@plant("event.complete_after_wait user_event.completes", "StatusStaysRunning", lies={COMPLETE: RUNNING})
@plant("event.not_running_while_held", "HeldCommandsClaimToRun", lies={QUEUED: RUNNING, SUBMITTED: RUNNING})
@plant("user_event.starts_submitted", "UserEventsStartQueued", lies={SUBMITTED: QUEUED})
@plant("user_event.keeps_failure_status", "FailureCodeIsReplaced", lies={-5: -1})
class MisreportsStatus(Wrapper):
    def status(self, event):
        status = super().status(event)
        return self.lies.get(status, status)


@plant("user_event.terminated_status_is_negative", base="opencl:pocl")
class TerminatedCountsAsComplete(Wrapper):
    def status(self, event):
        return max(COMPLETE, super().status(event))


@plant("event.status_moves_forward")
class StatusStepsBack(Wrapper):
    def status(self, event):
        event.queries = getattr(event, "queries", 0) + 1
        return RUNNING if event.queries == 2 else super().status(event)


@plant("event.dependencies_complete_first")
class StatusUpdatedOnlyByOwnWait(Wrapper):
    def wait(self, events):
        super().wait(events)
        for ticket in events:
            ticket.waited = True

    def status(self, event):
        return super().status(event) if hasattr(event, "waited") else SUBMITTED


@plant("event.tells_its_command user_event.tells_its_origin", "EveryCommandIsATask", lie={"command": "TASK"})
@plant("event.tells_its_queue_and_context", "EventsForgetTheirQueue", lie={"queue": None})
class MisreportsOrigin(Wrapper):
    def event_origin(self, event):
        return super().event_origin(event)._replace(**self.lie)


@plant("user_event.set_only_once user_event.rejects_other_status user_event.rejects_command_event")
class SetUserEventChecksNothing(Wrapper):
    def set_user_event(self, event, status):
        with contextlib.suppress(DriverError):
            super().set_user_event(event, status)


# Callbacks


class NoCallbacksOn(Wrapper):
    def set_callback(self, event, status, callback):
        if event.command.kind != self.kind:
            super().set_callback(event, status, callback)


for _kind in COMMANDS:
    plant(f"callback.fires_on_completion[{_kind}]", f"NoCallbacksOn{_kind.title()}", kind=_kind)(
        NoCallbacksOn
    )
plant("callback.on_user_event callback.on_failed_user_event", "NoCallbacksOnUserEvent", kind="user_event")(
    NoCallbacksOn
)


@plant(
    "callback.fires_for_earlier_status callback.registered_after_status_passed callback.rejects_other_status"
)
class KnowsOnlyCompleteCallbacks(Wrapper):
    def set_callback(self, event, status, callback):
        if status == COMPLETE:
            super().set_callback(event, status, callback)


@plant("callback.registered_after_complete callback.registered_after_failure")
class DropsLateCallbacks(Wrapper):
    def set_callback(self, event, status, callback):
        if self.status(event) > COMPLETE:
            super().set_callback(event, status, callback)


@plant("""
    callback.never_early callback.data_visible_inside callback.status_inside[complete]
    callback.on_user_event
    """)
class CallsBackAtOnce(Wrapper):
    def set_callback(self, event, status, callback):
        callback(event, status)


class AltersCalls(Wrapper):
    def set_callback(self, event, status, callback):
        super().set_callback(event, status, lambda ticket, given: self.call(callback, ticket, given))


@plant("callback.status_argument")
class StatusArgumentOffByOne(AltersCalls):
    def call(self, callback, ticket, status):
        callback(ticket, status + 1)


@plant("callback.termination_status callback.on_failed_user_event callback.registered_after_failure")
class StatusArgumentHidesFailure(AltersCalls):
    def call(self, callback, ticket, status):
        callback(ticket, max(COMPLETE, status))


@plant("callback.fires_on_termination")
class NoCallbackOnFailure(AltersCalls):
    def call(self, callback, ticket, status):
        if status >= COMPLETE:
            callback(ticket, status)


@plant("callback.event_argument")
class PassesAnInternalEvent(AltersCalls):
    def call(self, callback, ticket, status):
        callback(Ticket(Command("marker")), status)


@plant("callback.exactly_once threads.register_while_completing")
class CallsBackTwice(AltersCalls):
    def call(self, callback, ticket, status):
        callback(ticket, status)
        callback(ticket, status)


@plant("callback.survives_release")
class ReleaseDropsCallbacks(AltersCalls):
    def call(self, callback, ticket, status):
        if ticket is not None:
            callback(ticket, status)


@plant("callback.fires_without_wait")
class CallsBackOnlyInsideWait(Wrapper):
    def set_callback(self, event, status, callback):
        event.callback = callback

    def wait(self, events):
        super().wait(events)
        for ticket in events:
            vars(ticket).pop("callback", lambda *_: None)(ticket, COMPLETE)


@plant("""
    callback.status_inside callback.enqueues_from_inside callback.sets_user_event_from_inside
    callback.registers_from_inside
    """)
class RefusesCallsFromCallbacks(AltersCalls):
    inside = threading.local()

    def call(self, callback, ticket, status):
        self.inside.now = True
        callback(ticket, status)
        self.inside.now = False

    def refuse_inside(self):
        if getattr(self.inside, "now", False):
            raise DriverError("the driver is not reentrant", -59)

    def receive(self, command):
        self.refuse_inside()
        super().receive(command)

    def status(self, event):
        self.refuse_inside()
        return super().status(event)

    def set_user_event(self, event, status):
        self.refuse_inside()
        super().set_user_event(event, status)

    def set_callback(self, event, status, callback):
        self.refuse_inside()
        super().set_callback(event, status, callback)


@plant("callback.several_on_one_event[2]", "OneCallbackForEachEvent", slots=1, each=True)
@plant("callback.several_on_one_event[100]", "SixteenCallbacksForEachEvent", slots=16, each=True)
@plant("callback.hundreds_pending", "CallbackTableOf256", slots=256, each=False)
class RunsOutOfCallbackSlots(Wrapper):
    def set_callback(self, event, status, callback):
        owner = event if self.each else self
        owner.used = getattr(owner, "used", 0) + 1
        if owner.used <= self.slots:
            super().set_callback(event, status, callback)


# Delays


@plant("latency.wait latency.finish")
class WaitsReturnLate(Wrapper):
    def wait(self, events):
        super().wait(events)
        time.sleep(LATE)

    def finish(self, queue):
        super().finish(queue)
        time.sleep(LATE)


@plant("latency.callback")
class CallbacksComeLate(Wrapper):
    def set_callback(self, event, status, callback):
        super().set_callback(event, status, lambda *given: threading.Timer(LATE, callback, given).start())


# Transfers, fills and maps


@plant("setup.write", "SkipsEveryWrite", kind="write")
@plant("setup.read", "SkipsEveryRead", kind="read")
@plant("setup.kernel", "SkipsEveryKernel", kind="kernel")
class SkipsEvery(Wrapper):
    def receive(self, command):
        (self.skip if command.kind == self.kind else self.submit)(command)


class AltersTransfers(Wrapper):
    """Only those of the check's own queues, and not those that set up and read back its buffers."""

    kinds = TRANSFERS

    def receive(self, command):
        service = self.history[0].queue if self.history else command.queue
        if command.kind in self.kinds and command.queue is not service:
            self.alter(command)
        self.submit(command)


@plant("copy.odd_sizes", "RoundsSizeUpToWords", nbytes=staticmethod(lambda n: n + -n % 4))
@plant(
    "copy.last_byte copy.adjacent_ranges_in_flight",
    "DropsOddTail",
    nbytes=staticmethod(lambda n: n - n % 4 or n),
)
@plant("copy.large", "StopsAt32MiB", nbytes=staticmethod(lambda n: min(n, 32 << 20)))
@plant("copy.all_directions_at_once", "StopsAt1MiB", nbytes=staticmethod(lambda n: min(n, 1 << 20)))
class MovesWrongSize(AltersTransfers):
    def alter(self, command):
        resize(command, self.nbytes(size(command)))


@plant("copy.odd_offsets")
class AlignsOffsets(AltersTransfers):
    def alter(self, command):
        command.args["source_offset" if command.kind == "copy" else "offset"] &= ~3


@plant("copy.within_one_buffer")
class SkipsCopyWithinOneBuffer(Wrapper):
    def receive(self, command):
        same = command.kind == "copy" and command.args["source"] is command.args["target"]
        (self.skip if same else self.submit)(command)


@plant("copy.returns_early")
class LargeTransfersBlock(Wrapper):
    def receive(self, command):
        self.submit(command)
        if command.kind in TRANSFERS and size(command) > 1 << 16:
            self.inner.wait([command.native])


@plant("copy.source_reusable_after_write")
class UploadsWhenNextUsed(Wrapper):
    def receive(self, command):
        if command.kind == "read":
            self.inner.wait([self.inner.write(command.queue, **self.history[-1].args, wait_for=[])])
        self.submit(command)


@plant("threads.allocate_and_transfer")
class ThreadsShareAStagingBuffer(Wrapper):
    def receive(self, command):
        if command.kind == "write":
            command.args["source"] = vars(self).setdefault("staged", command.args["source"])
        self.submit(command)


@plant("fill.exact_range", "FillWritesOneMore", nbytes=staticmethod(lambda n, each: n + each))
@plant("fill.large", "FillCountHas20Bits", nbytes=staticmethod(lambda n, each: n % (each << 20)))
class FillsWrongSize(AltersTransfers):
    kinds = ("fill",)

    def alter(self, command):
        resize(command, self.nbytes(size(command), len(command.args["pattern"])))


@plant("fill.uniform_patterns")
class FillTestsOnlyFirstByteForZero(AltersTransfers):
    kinds = ("fill",)

    def alter(self, command):
        if command.args["pattern"][0] == 0:
            command.args["pattern"] = b"\0"


@plant("map.shows_contents map.unmap_stores_writes map.overlapping_readers map.disjoint_writers")
class MapAlignsOffset(AltersTransfers):
    kinds = ("map",)

    def alter(self, command):
        command.args["offset"] &= ~15


@plant("map.alternates_with_kernels")
class MapShowsStaleCopy(Wrapper):
    stale = None

    def map(self, *arguments):
        array, ticket = super().map(*arguments)
        self.wait([ticket])
        if self.stale is not None:
            array[:] = self.stale
        return array, ticket

    def unmap(self, queue, memory, array, wait_for):
        self.stale = array.copy()
        return super().unmap(queue, memory, array, wait_for)


# Kernels and builds


@plant("kernel.arguments_persist")
class LaunchClearsValues(Wrapper):
    """The plugin sets only the arguments that have changed, so a repeated one stays cleared."""

    def receive(self, command):
        if command.kind == "kernel":
            kernel, values = command.args["owner"](), command.args["values"]
            repeated, kernel.last_value = getattr(kernel, "last_value", None) == values[4], values[4]
            if repeated:
                values[4] = bytes(4)
        self.submit(command)


@plant("kernel.objects_are_independent")
class KernelObjectsAreShared(Wrapper):
    """The plugin sets only the arguments that have changed, so it doesn't undo another object's."""

    def receive(self, command):
        kernel = command.args["owner"]() if command.kind == "kernel" else None
        if kernel is not None:
            value = command.args["values"][4]
            if getattr(kernel, "last_value", None) != value:
                kernel.last_value = self.shared_value = value
            command.args["values"][4] = self.shared_value
        self.submit(command)


@plant("kernel.value_arguments")
class ValuesHoldEightBytes(AltersTransfers):
    kinds = ("kernel",)

    def alter(self, command):
        command.args["values"] = [
            value[:8].ljust(len(value), b"\0") if type(value) is bytes else value
            for value in command.args["values"]
        ]


@plant(
    "kernel.covers_its_range[2d] kernel.covers_its_range[3d]",
    "ReversesRange",
    range=staticmethod(lambda s: s[::-1]),
)
@plant(
    "kernel.covers_its_range[1d]", "RoundsRangeUp", range=staticmethod(lambda s: (s[0] + -s[0] % 8, *s[1:]))
)
class AltersRange(AltersTransfers):
    kinds = ("kernel",)

    def alter(self, command):
        command.args["size"] = self.range(command.args["size"])


@plant("kernel.local_memory")
class SplitsWorkGroups(AltersTransfers):
    kinds = ("kernel",)

    def alter(self, command):
        command.args["local"] = (4,)


@plant("kernel.long_loop")
class CutsLoopsShort(Wrapper):
    def build(self, source, options):
        return super().build(source.replace("k < x[0]", "k < min(x[0], 65535u)"), options)


@plant("kernel.writes_through_view")
class ViewIgnoresOffset(Wrapper):
    def view(self, memory, offset, nbytes):
        return super().view(memory, 0, nbytes)


@plant("compiler.works")
class CompilerLacksItsHeaders(Wrapper):
    def kernel(self, program, name):
        raise BuildError("the build failed", "fatal error: 'opencl-c.h' file not found")


@plant("threads.build")
class BuildsShareTheirOptions(Wrapper):
    def build(self, source, options):
        return super().build(source, vars(self).setdefault("options", options))


@plant("threads.failing_build")
class BuildsShareTheirError(Wrapper):
    def __init__(self, inner):
        super().__init__(inner)
        self.both_done, self.error = threading.Barrier(2), None

    def build(self, source, options):
        try:
            program = super().build(source, options)
        except BuildError as error:
            self.error = error
        self.both_done.wait()
        if self.error:
            raise self.error
        return program


# Profiling


class AltersTimes(Wrapper):
    def profile(self, event):
        return self.alter(dict(super().profile(event)), event)


@plant("profiling.times_are_ordered")
class SwapsQueuedAndEnd(AltersTimes):
    def alter(self, times, event):
        return {**times, "queued": times["end"], "end": times["queued"]}


@plant("profiling.in_order_kernels_do_not_overlap")
class EndIsThatOfTheBatch(AltersTimes):
    def alter(self, times, event):
        self.inner.wait([latest := self.history[-1].native])
        return {**times, "end": self.inner.profile(latest)["end"]}


@plant("profiling.counts_nanoseconds")
class CountsMicroseconds(AltersTimes):
    def alter(self, times, event):
        return {name: value // 1000 for name, value in times.items()}


@plant("profiling.times_do_not_change")
class RecalibratesAtEachQuery(AltersTimes):
    def alter(self, times, event):
        drift = time.perf_counter_ns()
        return {name: value + drift for name, value in times.items()}


@plant(
    "profiling.needs_profiling_queue profiling.unavailable_while_pending profiling.unavailable_for_user_event"
)
class GivesZerosForMissingTimes(Wrapper):
    def profile(self, event):
        try:
            return super().profile(event)
        except DriverError:
            return {"start": 0, "end": 0}
