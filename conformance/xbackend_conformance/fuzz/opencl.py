"""Programs as calls of OpenCL's C API, which has more kinds of memory and of commands than a session."""

from __future__ import annotations

from collections.abc import Sequence

from xbackend.plugin import Size

from ..record.steps import Callback, Host, Name, Noise, Ref, Term
from . import kernels
from .api import PINNED_BYTES, Api, Enqueue
from .memory import Mapping, Memory, Region
from .program import HOST_POINTERS, NewQueue

_DEVICE = Name("device")
_NOUNS = {"queue": "CommandQueue", "event": "Event", "kernel": "Kernel", "mem": "MemObject"}
_MAP_FLAGS = {"r": "CL_MAP_READ", "w": "CL_MAP_WRITE_INVALIDATE_REGION", "rw": "CL_MAP_READ | CL_MAP_WRITE"}
ORDERS = {1: "CL_R", 2: "CL_RG", 4: "CL_RGBA"}


def image_type(kind: str) -> str:
    return "CL_MEM_OBJECT_IMAGE" + kind.removeprefix("image_").upper()


def channel_type(nbytes: int) -> str:
    return f"CL_UNSIGNED_INT{8 * nbytes}"


class OpenCLApi(Api):
    retains, complete = True, Name("CL_COMPLETE")

    @property
    def _context(self) -> Ref:
        return self.script.once("context", lambda: self.script.make("clCreateContext", None, [_DEVICE], None))

    def _enqueue(self, name: str, how: Enqueue, *arguments: Term, result: Term = None) -> None:
        no_event = [None] * (how.event is None)
        arguments = (how.queue, *arguments, how.wait_for, *no_event)
        self.script.call(f"clEnqueue{name}", *arguments, result=result or how.event, transient=how.transient)

    def create_queue(self, spec: NewQueue) -> Ref:
        flags = ["CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE"] * spec.out_of_order
        flags += ["CL_QUEUE_PROFILING_ENABLE"] * spec.profiling
        bits = Name(" | ".join(flags)) if flags else 0
        if self.offer.version < (2, 0) or spec.id % 4 == 3:  # the older function gets its share
            return self.script.make("clCreateCommandQueue", self._context, _DEVICE, bits)
        properties = [Name("CL_QUEUE_PROPERTIES"), bits] if flags else None
        return self.script.make("clCreateCommandQueueWithProperties", self._context, _DEVICE, properties)

    def create_memory(self, memory: Memory, contents: Host | None) -> None:
        spec, script, context, flags = memory.spec, self.script, self._context, "CL_MEM_READ_WRITE"
        if spec.kind == "sub_buffer":
            region = Name("CL_BUFFER_CREATE_TYPE_REGION"), (spec.offset, spec.nbytes)
            memory.handle = script.make("clCreateSubBuffer", memory.allocation.whole.handle, 0, *region)
        elif spec.family == "buffer":
            flags += f" | CL_MEM_{spec.kind.upper()}" * (spec.kind in HOST_POINTERS)
            flags = "CL_MEM_READ_ONLY" if spec.kind == "read_only" else flags
            memory.handle = script.make("clCreateBuffer", context, Name(flags), spec.nbytes, contents)
        elif spec.family == "image":
            width, height, depth = spec.shape[0] // spec.pixel_bytes, *spec.shape[1:]
            sizes = {
                "image_1d": (0, 0, 0),
                "image_2d": (height, 0, 0),
                "image_3d": (height, depth, 0),
                "image_1d_array": (0, 0, height),
                "image_2d_array": (height, 0, depth),
            }
            format = [Name(ORDERS[spec.pixel[0]]), Name(channel_type(spec.pixel[1]))]
            description = [Name(image_type(spec.kind)), width, *sizes[spec.kind], 0, 0, None]
            memory.handle = script.make("clCreateImage", context, Name(flags), format, description, None)
        else:
            memory.handle = Host(script.number(), 0, spec.nbytes)
            memory.host = memory.handle if spec.kind in ("svm_fine", "usm_host", "usm_shared") else None
            if spec.family == "svm":
                flags += " | CL_MEM_SVM_FINE_GRAIN_BUFFER" * (spec.kind == "svm_fine")
                script.call("clSVMAlloc", context, Name(flags), spec.nbytes, 0, result=memory.handle)
            else:
                name = f"cl{spec.kind.removeprefix('usm_').title()}MemAllocINTEL"
                device = [_DEVICE] * (spec.kind != "usm_host")
                script.call(name, context, *device, None, spec.nbytes, 0, result=memory.handle)

    def pinned(self) -> Host:
        def make() -> Host:
            script, flags = self.script, Name("CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR")
            buffer = script.make("clCreateBuffer", self._context, flags, PINNED_BYTES, None)
            how = Enqueue(self.create_queue(NewQueue(0)), [], None)
            host = Host(script.number(), 0, PINNED_BYTES)
            self._enqueue(
                "MapBuffer", how, buffer, True, Name(_MAP_FLAGS["rw"]), 0, PINNED_BYTES, result=[host, None]
            )
            return host

        return self.script.once("pinned", make)

    def retain(self, kind: str, handle: Ref) -> None:
        self.script.call(f"clRetain{_NOUNS[kind]}", handle)
        self.release(kind, handle)

    def release(self, kind: str, handle: Ref) -> None:
        self.script.call(f"clRelease{_NOUNS[kind]}", handle)

    def release_memory(self, memory: Memory) -> None:
        if name := {"svm": "clSVMFree", "usm": "clMemBlockingFreeINTEL"}.get(memory.family):
            self.script.call(name, self._context, memory.handle)
        else:
            self.release("mem", memory.handle)

    def transfer(self, kind: str, how: Enqueue, device: Region, host: Region, block: Host) -> None:
        memory = device.memory
        verb, pointer = (
            kind.partition("_")[0].title(),
            block._replace(offset=host.start, nbytes=host.end - host.start),
        )
        if kind.endswith("_rect"):
            geometry = device.origin, host.origin, device.size, *_pitches(device), *_pitches(host)
            self._enqueue(f"{verb}BufferRect", how, memory.handle, how.blocking, *geometry, block)
        elif memory.family == "buffer":
            self._enqueue(
                f"{verb}Buffer", how, memory.handle, how.blocking, device.start, device.nbytes, pointer
            )
        elif memory.family == "image":
            row, plane = _pitches(host)
            plane = (
                row
                if memory.kind == "image_1d_array"
                else plane * (memory.kind in ("image_3d", "image_2d_array"))
            )
            self._enqueue(
                f"{verb}Image", how, memory.handle, how.blocking, *device.in_pixels(), row, plane, pointer
            )
        else:
            ends = [_pointer(device), pointer][:: 1 if verb == "Write" else -1]
            self._enqueue(_memcpy(memory), how, how.blocking, *ends, device.nbytes)

    def copy(self, kind: str, how: Enqueue, target: Region, source: Region) -> None:
        ends = source.memory.handle, target.memory.handle
        match target.memory.family, source.memory.family:
            case "image", "image":
                self._enqueue("CopyImage", how, *ends, source.in_pixels()[0], *target.in_pixels())
            case "image", _:
                self._enqueue("CopyBufferToImage", how, *ends, source.start, *target.in_pixels())
            case _, "image":
                self._enqueue("CopyImageToBuffer", how, *ends, *source.in_pixels(), target.start)
            case "buffer", _ if kind == "copy_rect":
                geometry = source.origin, target.origin, target.size, *_pitches(source), *_pitches(target)
                self._enqueue("CopyBufferRect", how, *ends, *geometry)
            case "buffer", _:
                self._enqueue("CopyBuffer", how, *ends, source.start, target.start, target.nbytes)
            case _:
                self._enqueue(
                    _memcpy(target.memory), how, False, _pointer(target), _pointer(source), target.nbytes
                )

    def fill(self, how: Enqueue, target: Region, pattern: Noise | bytes) -> None:
        memory = target.memory
        if memory.family == "image":
            self._enqueue("FillImage", how, memory.handle, pattern, *target.in_pixels())
        elif memory.family == "buffer":
            self._enqueue("FillBuffer", how, memory.handle, pattern, target.start, target.nbytes)
        else:
            name = "SVMMemFill" if memory.family == "svm" else "MemFillINTEL"
            self._enqueue(name, how, _pointer(target), pattern, target.nbytes)

    def map(self, how: Enqueue, region: Region, mode: str) -> Host:
        memory = region.memory
        flags = Name("CL_MAP_WRITE" if mode == "rw" and region.nbytes % 2 else _MAP_FLAGS[mode])
        if memory.family == "svm":
            self._enqueue("SVMMap", how, how.blocking, flags, _pointer(region), region.nbytes)
            return _pointer(region)
        host, head = Host(self.script.number(), 0, region.nbytes), (memory.handle, how.blocking, flags)
        if memory.family == "buffer":
            self._enqueue("MapBuffer", how, *head, region.start, region.nbytes, result=[host, how.event])
        else:
            width, height, _ = region.size
            pitches = (0, width) if memory.kind == "image_1d_array" else (width, width * height)
            self._enqueue("MapImage", how, *head, *region.in_pixels(), result=[host, how.event, *pitches])
        return host

    def unmap(self, how: Enqueue, mapping: Mapping) -> None:
        memory = mapping.region.memory
        if memory.family == "svm":
            self._enqueue("SVMUnmap", how, mapping.host)
        else:
            self._enqueue("UnmapMemObject", how, memory.handle, mapping.host)

    def marker(self, kind: str, how: Enqueue) -> None:
        self._enqueue(f"{kind.title()}WithWaitList", how)

    def migrate(self, how: Enqueue, memory: Memory, to_host: bool) -> None:
        flags = Name("CL_MIGRATE_MEM_OBJECT_HOST") if to_host else 0
        if memory.family == "svm":
            self._enqueue("SVMMigrateMem", how, [memory.handle], None, flags)
        else:
            self._enqueue("MigrateMemObjects", how, [memory.handle], flags)

    def enqueue_free(self, how: Enqueue, memory: Memory) -> None:
        self._enqueue("SVMFree", how, [memory.handle], None)

    def create_kernel(self, source: str) -> Ref:
        def build() -> Ref:
            program = self.script.make("clCreateProgramWithSource", self._context, [source])
            self.script.call("clBuildProgram", program, [_DEVICE], "", None)
            return program

        return self.script.make("clCreateKernel", self.script.once(source, build), kernels.NAME)

    def clone_kernel(self, kernel: Ref) -> Ref:
        return self.script.make("clCloneKernel", kernel)

    def sampler(self) -> Ref:
        modes = False, Name("CL_ADDRESS_CLAMP_TO_EDGE"), Name("CL_FILTER_NEAREST")
        return self.script.once("sampler", lambda: self.script.make("clCreateSampler", self._context, *modes))

    def set_argument(self, kernel: Ref, index: int, value: Term, transient: bool) -> None:
        suffix = ""
        if isinstance(value, Memory):
            suffix, value = (
                {"svm": "SVMPointer", "usm": "MemPointerINTEL"}.get(value.family, ""),
                value.handle,
            )
        elif isinstance(value, int):
            value = [value]
        self.script.call(f"clSetKernelArg{suffix}", kernel, index, value, transient=transient)

    def launch(self, how: Enqueue, kernel: Ref, size: Size, local: Size | None, offset: Size | None) -> None:
        self._enqueue("NDRangeKernel", how, kernel, len(size), offset, size, local)

    def on_queue(self, kind: str, queue: Ref) -> None:
        self.script.call(f"cl{kind.title()}", queue)

    def wait(self, events: Sequence[Ref]) -> None:
        self.script.call("clWaitForEvents", list(events))

    def status(self, event: Ref) -> int:
        return self.script.call("clGetEventInfo", event, Name("CL_EVENT_COMMAND_EXECUTION_STATUS"))

    def user_event(self) -> Ref:
        return self.script.make("clCreateUserEvent", self._context)

    def set_user_event(self, event: Ref) -> None:
        self.script.call("clSetUserEventStatus", event, self.complete)

    def callback(self, event: Ref) -> Callback:
        self.script.call(
            "clSetEventCallback", event, self.complete, callback := Callback(self.script.number())
        )
        return callback


def _pitches(region: Region) -> tuple[int, int]:
    """Packed rows are given as zeros, which leaves the pitches for the driver to work out."""
    width, height, _ = region.size
    is_packed = (region.row_pitch, region.slice_pitch) == (width, width * height)
    return (0, 0) if is_packed else (region.row_pitch, region.slice_pitch)


def _pointer(region: Region) -> Host:
    return Host(region.memory.handle.block, region.start, region.nbytes)


def _memcpy(memory: Memory) -> str:
    return "SVMMemcpy" if memory.family == "svm" else "MemcpyINTEL"
