"""Faults in command buffers, unified shared memory, timers and clones."""

import ctypes
from ctypes import c_size_t, c_uint32, c_void_p

from .call_faults import Alters, Mended, Skips, driver
from .faults import plant

# Command buffers


@plant("command_buffer.runs_its_command command_buffer.released_in_flight")
class RecordsOnlyBarriers(Mended):
    @classmethod
    def call(cls, call):
        if call.name.startswith("clCommand"):
            return driver(
                "clCommandBarrierWithWaitListKHR", [call.arguments[0], None, None, *call.arguments[-4:]]
            )
        return super().call(call)


@plant("command_buffer.keeps_order", "RecordsBackwards", step=-1)
@plant("command_buffer.arguments_captured", "ReadsArgumentsWhenFinalized", step=1)
class RecordsWhenFinalized(Mended):
    waiting = ()

    def create_queue(self, *, out_of_order=False, profiling=False):
        return self.inner.create_queue(profiling=profiling)

    @classmethod
    def call(cls, call):
        if call.name.startswith("clCommand"):
            call.arguments[-4:-1] = c_uint32(0), None, None
            cls.waiting += (call,)
            return 0
        if call.name == "clFinalizeCommandBufferKHR":
            waiting, cls.waiting = cls.waiting, ()
            for each in waiting[:: cls.step]:
                each()
        return super().call(call)


@plant("command_buffer.replays_on_new_data command_buffer.takes_its_turn")
class RunsOnlyOnce(Mended):
    @classmethod
    def call(cls, call):
        if call.name == "clCreateCommandBufferKHR":
            cls.queue, cls.has_run = c_void_p(call.arguments[1][0]), False
        if call.name == "clEnqueueCommandBufferKHR":
            if cls.has_run:
                return driver("clEnqueueMarkerWithWaitList", [cls.queue, *call.arguments[-3:]])
            cls.has_run = True
        return super().call(call)


@plant("command_buffer.records_or_runs")
class IgnoresCommandsAfterFinalizing(Mended):
    @classmethod
    def call(cls, call):
        result = super().call(call)
        return 0 if call.name.startswith("clCommand") else result


plant("command_buffer.update_lasts", "UpdatesDoNothing", names="clUpdateMutableCommandsKHR")(Skips)


@plant("command_buffer.update_spares_kernel_object")
class UpdatesTheKernelObject(Mended):
    @classmethod
    def call(cls, call):
        if call.name == "clCommandNDRangeKernelKHR_mutable":
            cls.kernel = call.arguments[3]
        if call.name == "clUpdateMutableCommandsKHR":
            driver("clSetKernelArg", [cls.kernel, c_uint32(4), c_size_t(4), ctypes.byref(c_uint32(5))])
        return super().call(call)


@plant("command_buffer.update_spares_pending_enqueue")
class UpdatesPendingEnqueues(Mended):
    """A marker stands in for an enqueue that has to wait, which is made after the update."""

    @classmethod
    def call(cls, call):
        if call.name == "clCreateCommandBufferKHR":
            cls.queue = c_void_p(call.arguments[1][0])
        if call.name == "clEnqueueCommandBufferKHR" and call.wait_list:
            cls.postponed = call
            return driver("clEnqueueMarkerWithWaitList", [cls.queue, *call.arguments[-3:]])
        result = super().call(call)
        if call.name == "clUpdateMutableCommandsKHR":
            cls.postponed()
        return result


# Unified shared memory


@plant("usm.copy_exact_range", of="MemcpyINTEL")
class UsmCopyDropsOddTail(Alters):
    @staticmethod
    def alter(call):
        call.arguments[4].value &= ~3


@plant("usm.fill_exact_range", of="MemFillINTEL")
class UsmFillWritesOneMore(Alters):
    @staticmethod
    def alter(call):
        call.arguments[4].value += call.arguments[3].value


@plant("usm.kernel_takes_inner_pointer", "UsmArgumentsAreRounded", of="MemPointerINTEL", mask=63, step=0)
@plant("usm.host_alternates_with_kernels", "UsmArgumentsAreShifted", of="MemPointerINTEL", mask=0, step=4)
class MovesUsmArguments(Alters):
    @classmethod
    def alter(cls, call):
        call.arguments[2].value = (call.arguments[2].value & ~cls.mask) + cls.step


@plant("usm.blocking_copy_waits")
class UsmCopyBlocksOnlyForItsOwnQueue(Mended):
    """It runs beside the queue's earlier commands."""

    def create_queue(self, *, out_of_order=False, profiling=False):
        return self.inner.create_queue(out_of_order=True, profiling=profiling)


plant("usm.blocking_free_waits", "BlockingFreeReturnsAtOnce", names="clMemBlockingFreeINTEL")(Skips)


@plant("usm.tells_its_allocation")
class KnowsOnlyTheStartOfAnAllocation(Mended):
    @classmethod
    def call(cls, call):
        is_inner = call.name == "clGetMemAllocInfoINTEL" and call.arguments[1].value % 2
        return 0 if is_inner else super().call(call)


@plant("usm.rejects_overlapping_copy")
class AcceptsOverlap(Mended):
    @classmethod
    def call(cls, call):
        result = call()
        return 0 if result == -8 else result


# Timers


class AltersTimestamps(Mended):
    """Changes the timestamp at `position` among the arguments of the function `name`."""

    @classmethod
    def call(cls, call):
        result = super().call(call)
        if call.name == cls.name:
            stamp = call.arguments[cls.position]._obj
            stamp.value = stamp.value // cls.divisor + cls.offset
        return result


for name, catches, function, position, divisor, offset in (
    ("HostTimerCountsMicroseconds", "counts_nanoseconds[host]", "clGetHostTimer", 1, 1000, 0),
    ("DeviceTimerCountsTicks", "counts_nanoseconds[device]", "clGetDeviceAndHostTimer", 1, 2, 0),
    ("PairHasAnotherHostTimebase", "one_host_timebase", "clGetDeviceAndHostTimer", 2, 1, 10**11),
    ("ProfilingHasAnotherTimebase", "profiling_shares_timebase", "clGetDeviceAndHostTimer", 1, 1, 10**11),
):
    settings = {"position": position, "divisor": divisor, "offset": offset}
    plant(f"timer.{catches}", name, **settings)(type(name, (AltersTimestamps,), {"name": function}))

plant("timer.offered_or_refused", "StatesNoTimerResolution", names="clGetPlatformInfo")(Skips)


# Clones


@plant("clone.has_the_arguments clone.has_local_memory")
class ClonesHaveNoArguments(Mended):
    @classmethod
    def call(cls, call):
        if call.name == "clCreateKernel":
            cls.creation = call
        return cls.creation() if call.name == "clCloneKernel" else super().call(call)


@plant("clone.is_independent clone.outlives_its_source")
class ClonesAreReferences(Mended):
    @classmethod
    def call(cls, call):
        if call.name != "clCloneKernel":
            return super().call(call)
        driver("clRetainKernel", call.arguments[:1])
        return call.arguments[0].value
