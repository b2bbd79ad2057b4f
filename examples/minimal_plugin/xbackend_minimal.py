"""A whole plugin, on pyopencl's public API. It has no optional group, so the core supplies maps and images.

To start a plugin of your own, copy this file and replace the calls of pyopencl with your binding's.
"""

import contextlib

import pyopencl as cl

from xbackend import BuildError, OutOfMemory, plugin
from xbackend.plugin import Capability
from xbackend_khronos import drivers, icd, signals


@contextlib.contextmanager
def translated():
    """Raise the binding's errors as xbackend's. It also works as a decorator."""
    try:
        yield
    except cl.MemoryError as error:
        raise OutOfMemory(str(error)) from None
    except cl.Error as error:
        raise plugin.DriverError(str(error), error.code) from None


class MinimalBackend(plugin.Backend):
    interface_version = 2

    def devices(self):
        with icd.first_query(), signals.loading_drivers(), translated():
            platforms = dict.fromkeys(cl.get_platforms())  # a driver that is named twice is listed twice
            return [describe(device) for platform in platforms for device in platform.get_devices()]

    def open(self, device):
        signals.opened(device.nickname, device.kind)
        with plugin.keep_signal_handlers(), translated():
            return MinimalSession(device.handle)


def describe(device):
    capabilities = {Capability.OPENCL_C, Capability.FAILED_STATUS}
    if device.double_fp_config:
        capabilities.add(Capability.FP64)
    return plugin.DeviceInfo(
        handle=device,
        name=device.name.strip(),
        platform=device.platform.name,
        platform_version=device.platform.version,
        driver_version=device.driver_version,
        kind="cpu" if device.type & cl.device_type.CPU else "gpu",
        memory=device.global_mem_size,
        max_alloc=device.max_mem_alloc_size,
        local_memory=device.local_mem_size,
        max_local_size=device.max_work_group_size,
        max_local_shape=tuple(device.max_work_item_sizes),
        capabilities=frozenset(capabilities),
        view_alignment=device.mem_base_addr_align // 8,
        nickname=drivers.nickname(device.platform.name, device.platform.version),
        compute_units=device.max_compute_units,
    )


class MinimalSession(plugin.Session):
    def __init__(self, device):
        self.device, self.context = device, cl.Context([device])

    @translated()
    def allocate(self, nbytes):
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)

    @translated()
    def view(self, memory, offset, nbytes):
        return memory.get_sub_region(offset, nbytes)

    @translated()
    def create_queue(self, *, out_of_order=False, profiling=False):
        return cl.CommandQueue(self.context)

    @translated()
    def write(self, queue, memory, offset, source, wait_for):
        return cl.enqueue_copy(queue, memory, source, dst_offset=offset, wait_for=wait_for, is_blocking=False)

    @translated()
    def read(self, queue, memory, offset, target, wait_for):
        return cl.enqueue_copy(queue, target, memory, src_offset=offset, wait_for=wait_for, is_blocking=False)

    @translated()
    def copy(self, queue, target, target_offset, source, source_offset, nbytes, wait_for):
        offsets = {"dst_offset": target_offset, "src_offset": source_offset}
        return cl.enqueue_copy(queue, target, source, byte_count=nbytes, wait_for=wait_for, **offsets)

    @translated()
    def fill(self, queue, memory, offset, nbytes, pattern, wait_for):
        return cl.enqueue_fill_buffer(queue, memory, pattern, offset, nbytes, wait_for)

    @translated()
    def barrier(self, queue, wait_for):
        return cl.enqueue_barrier(queue, wait_for)

    @translated()
    def flush(self, queue):
        queue.flush()

    @translated()
    def wait(self, events):
        cl.wait_for_events(events)

    @translated()
    def status(self, event):
        return event.command_execution_status

    def build(self, source, options):
        try:
            with plugin.keep_signal_handlers():
                return cl.Program(self.context, source).build(list(options), cache_dir=False)
        except cl.Error as error:
            raise BuildError("the driver could not build the program", str(error)) from None

    @translated()
    def kernel(self, program, name):
        return MinimalKernel(cl.Kernel(program, name), self.device)


class MinimalKernel(plugin.Kernel):
    def __init__(self, kernel, device):
        self.kernel = kernel
        self.max_local_size = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)

    @translated()
    def launch(self, queue, arguments, global_size, local_size, global_offset, wait_for):
        for index, value in enumerate(arguments):
            is_local = isinstance(value, plugin.LocalMemory)
            self.kernel.set_arg(index, cl.LocalMemory(value.nbytes) if is_local else value)
        return cl.enqueue_nd_range_kernel(queue, self.kernel, global_size, local_size, None, wait_for)
