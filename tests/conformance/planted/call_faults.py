"""Faults in calls of OpenCL's C API, for the checks that the OpenCL plugin brings."""

import ctypes
import time
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p

import pyopencl as cl

from xbackend.plugin import COMPLETE, DriverError, ForwardingSession
from xbackend_conformance.opencl import _calls
from xbackend_conformance.opencl._prototypes import PROTOTYPES

from .faults import LATE, plant

driver = _calls.invoke


def install(fault):
    Defers.let_go()
    _calls.invoke = fault.invoke if issubclass(fault, Mended) else driver


class Call:
    """A call, with names for the C arguments that faults change."""

    def __init__(self, name, arguments):
        self.name, self.arguments = name, list(arguments)
        self.kinds, self.gives = PROTOTYPES[name]
        self.maps = self.gives.startswith("mapped")
        self.enqueues = (self.maps or self.gives == "enqueued") and "events" in self.kinds
        self._list = slice(-3 - self.maps, -1 - self.maps)

    def __call__(self):
        return driver(self.name, self.arguments)

    def refuse(self, code):
        if self.maps:
            self.arguments[-1]._obj.value = code
        return 0 if self.maps else code

    @property
    def blocking(self):
        return "bool" in self.kinds and self.arguments[self.kinds.index("bool")].value

    def unblock(self):
        self.arguments[self.kinds.index("bool")] = c_uint32(0)

    @property
    def wait_list(self):
        count, events = self.arguments[self._list]
        return list(events[: count.value]) if events else []

    @wait_list.setter
    def wait_list(self, events):
        self.arguments[self._list] = (
            c_uint32(len(events)),
            (c_void_p * len(events))(*events) if events else None,
        )

    @property
    def event(self):
        """Where the driver stores the command's event, if the caller wants one."""
        return getattr(self.arguments[-1 - self.maps], "_obj", None)

    def user_event(self):
        queue = self.arguments[1][0] if self.kinds[0] == "queues" else self.arguments[0].value
        context = cl.CommandQueue.from_int_ptr(queue).context
        return cl.UserEvent(context)


def status(event):
    return cl.Event.from_int_ptr(event).command_execution_status


def wait(event):
    return driver("clWaitForEvents", [c_uint32(1), byref(event)])


class Mended(ForwardingSession):
    """Intel's runtime without its own faults, so that each check can pass. `call` sees the C calls."""

    @staticmethod
    def reaches(check, backend):
        return backend in check.backends

    @staticmethod
    def faultless():
        return Mended

    @classmethod
    def invoke(cls, name, arguments):
        return cls.call(Call(name, arguments))

    @classmethod
    def call(cls, call):
        if not (call.enqueues and call.blocking):
            return call()
        if call.event is None:
            call.arguments[-1 - call.maps] = byref(c_void_p())
        result = call()
        if call.event.value:
            wait(call.event)
            if any(status(event) < 0 for event in call.wait_list):
                return call.refuse(-14)
        return result

    def copy(self, queue, target, target_offset, source, source_offset, nbytes, wait_for):
        parent = target.associated_memobject
        apart = abs(target.offset + target_offset - source.offset - source_offset)
        if parent is not None and parent == source.associated_memobject and apart < nbytes:
            raise DriverError("the ranges overlap", -8)
        return self.inner.copy(queue, target, target_offset, source, source_offset, nbytes, wait_for)


class Alters(Mended):
    """Changes the arguments of the functions whose names have one of the words in `of`."""

    @classmethod
    def call(cls, call):
        if any(word in call.name for word in cls.of.split()):
            cls.alter(call)
        return super().call(call)


class Skips(Mended):
    @classmethod
    def call(cls, call):
        return 0 if call.name in cls.names.split() else super().call(call)


# Events


@plant("""
    user_event.holds_back wait_list.holds_back blocking.waits_for_list blocking.reports_failed_dependency
    invalid.count_without_list invalid.list_without_count invalid.null_in_list invalid.event_of_other_context
    svm.free_calls_back svm.fine_grain_needs_no_map image.kernel_between_transfers event.not_asked_for
    kernel.native_runs_once
    """)
@plant("devices.", "DropsWaitListsOfSeveralDevices")
class DropsWaitLists(Mended):
    @classmethod
    def call(cls, call):
        if call.enqueues:
            call.wait_list = []
        return super().call(call)


@plant("""
    wait_list.accepts_any_command event.tells_its_command
    legacy.marker_waits_for_earlier_commands legacy.marker_tells_its_command
    """)
class GivesACompleteUserEvent(Mended):
    @classmethod
    def call(cls, call):
        result = super().call(call)
        if call.enqueues or call.name == "clEnqueueMarker":
            (stand_in := call.user_event()).set_status(COMPLETE)
            driver("clRetainEvent", [c_void_p(stand_in.int_ptr)])
            call.event.value = stand_in.int_ptr
        return result


@plant("callback.fires_on_completion callback.fires_for_every_status")
class NoCallbacksOnRarerCommands(Mended):
    def set_callback(self, event, status, callback):
        pass


plant("event.counts_references", "EventsAreNotCounted", names="clRetainEvent clReleaseEvent")(Skips)


@plant(
    "legacy.barrier_holds_back_later_commands legacy.wait_holds_back_later_commands",
    names="clEnqueueBarrier clEnqueueWaitForEvents",
)
class OldBarriersDoNothing(Skips):
    def create_queue(self, *, out_of_order=False, profiling=False):
        return self.inner.create_queue(out_of_order=True, profiling=profiling)


@plant("""
    invalid.queue_of_other_context invalid.wait_for_nothing invalid.wait_for_null invalid.wait_across_contexts
    invalid.null_callback
    """)
class EveryErrorIsOutOfResources(Mended):
    @classmethod
    def call(cls, call):
        result = super().call(call)
        code = call.arguments[-1]._obj.value if call.maps else result
        return call.refuse(-5) if code < 0 else result


# Blocking


@plant("blocking.reports_termination")
class HidesTheFailureOfAWaitList(Mended):
    @classmethod
    def call(cls, call):
        result = call()
        if call.enqueues and call.blocking and call.event and call.event.value:
            wait(call.event)  # Intel's blocking writes don't block, and its other calls hide the failure
        return result


@plant("latency.blocking_read")
class BlockingCallsReturnLate(Mended):
    @classmethod
    def call(cls, call):
        result = super().call(call)
        time.sleep(LATE * bool(call.enqueues and call.blocking))
        return result


@plant("setup.initial_contents")
class BlockingReadsDeliverNothing(Skips):
    names = "clEnqueueReadBuffer clEnqueueReadImage clEnqueueSVMMemcpy"


class Defers(Mended):
    """Holds some commands back until a finish."""

    gates = ()

    def finish(self, queue):
        self.let_go()
        self.inner.finish(queue)

    @staticmethod
    def hold(gate):
        Defers.gates += (gate,)
        return gate

    @staticmethod
    def let_go():
        gates, Defers.gates = Defers.gates, ()
        for gate in gates:
            driver("clSetUserEventStatus", [c_void_p(gate.int_ptr), c_int32(COMPLETE)])


@plant("blocking.complete_on_return blocking.waits_for_earlier_commands")
class NeverBlocks(Defers):
    @classmethod
    def call(cls, call):
        if call.enqueues and call.blocking:
            call.unblock()
            call.wait_list = [*call.wait_list, cls.hold(call.user_event()).int_ptr]
        return super().call(call)


@plant("blocking.source_reusable")
class KeepsTheSourceOfABlockingWrite(Mended):
    write_again = None

    @classmethod
    def call(cls, call):
        cls.write_again = call
        return super().call(call)

    def finish(self, queue):
        super().call(type(self).write_again)


# Memory


@plant("rect.moves_its_box rect.interleaved_in_one_buffer", "RectsIgnoreTheirOrigins", of="Rect")
@plant(
    "image.read_and_write_region image.fill_region image.copy_region image.copy_with_buffer image.map_region",
    "ImagesIgnoreTheirOrigins",
    of="Image",
)
class IgnoresOrigin(Alters):
    @staticmethod
    def alter(call):
        if "sizes" in call.kinds:
            call.arguments[call.kinds.index("sizes")][0] = 0


@plant("rect.zero_pitch_is_packed", of="Rect")
class PadsPackedRows(Alters):
    @staticmethod
    def alter(call):
        for index in (6, 8):
            if not call.arguments[index].value:
                call.arguments[index : index + 2] = c_size_t(16), c_size_t(0)


@plant("image.flat_map_has_no_slice_pitch")
class FlatImagesHaveASlicePitch(Mended):
    @classmethod
    def call(cls, call):
        result = super().call(call)
        if call.name == "clEnqueueMapImage":
            call.arguments[7]._obj.value = 512
        return result


@plant(
    """
    sub_buffer.acts_on_its_range sub_buffer.alternates_with_parent sub_buffer.siblings_in_flight
    sub_buffer.copy_between_siblings sub_buffer.map_is_in_host_memory
    """,
    of="SubBuffer",
)
class SubBuffersStartAtZero(Alters):
    @staticmethod
    def alter(call):
        call.arguments[3][0] = 0


@plant("sub_buffer.rejects_overlapping_copy")
class ComparesOnlyHandlesForOverlap(Mended):
    copy = ForwardingSession.copy


@plant("sub_buffer.outlives_parent", of="clReleaseMemObject")
class ReleaseClearsTheStorage(Alters):
    @staticmethod
    def alter(call):
        buffer = cl.Buffer.from_int_ptr(call.arguments[0].value)
        cl.enqueue_fill_buffer(cl.CommandQueue(buffer.context), buffer, b"\0", 0, buffer.size).wait()


@plant("svm.copy_exact_range", of="SVMMemcpy")
class SvmCopyDropsOddTail(Alters):
    @staticmethod
    def alter(call):
        call.arguments[4].value &= ~3


@plant("svm.fill_exact_range", of="SVMMemFill")
class SvmFillWritesOneMore(Alters):
    @staticmethod
    def alter(call):
        call.arguments[4].value += call.arguments[3].value


@plant("svm.maps_alternate_with_kernels svm.unmap_after_map_without_event", of="SVMUnmap")
class SvmUnmapLosesWrites(Alters):
    @staticmethod
    def alter(call):
        ctypes.memset(call.arguments[1], 0, 64)


# Builds and destructors


@plant("build.calls_back build.calls_back_on_failure", of="BuildProgram CompileProgram LinkProgram")
class BuildsNeverCallBack(Alters):
    @staticmethod
    def alter(call):
        call.arguments[-3 if call.name == "clLinkProgram" else -2] = None


@plant("build.usable_after_callback")
class CallsBackWithNoExecutable(Mended):
    @classmethod
    def call(cls, call):
        if call.name == "clBuildProgram":
            return call.arguments[-2](call.arguments[0], None) or 0
        if call.name == "clLinkProgram":
            call.arguments[3] = b"-create-library"
        return super().call(call)


@plant("destructor.")
class FirstReleaseDestroys(Defers):
    """It calls back in the order of registration, too."""

    destructors = ()

    @classmethod
    def call(cls, call):
        if call.name.endswith("DestructorCallback"):
            cls.destructors += (call.arguments[1],)
            return 0
        if call.name in ("clReleaseMemObject", "clReleaseContext"):
            due, cls.destructors = cls.destructors, ()
            for destructor in due:
                destructor(call.arguments[0], None)
            return 0
        return super().call(call)

    def read(self, queue, memory, offset, target, wait_for):
        held = [self.hold(cl.UserEvent(queue.context))] if self.destructors else []
        return self.inner.read(queue, memory, offset, target, [*wait_for, *held])
