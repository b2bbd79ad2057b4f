"""Programs as calls of a plugin's session, in the form in which `record` notes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xbackend.plugin import COMPLETE, GROUPS, Backend, Capability, DeviceInfo, ImageFormat, LocalMemory, Size
from xbackend.testing import build_source

from ..record.steps import Call, Host, Name, Noise, Ref, Release, Term
from . import kernels
from .api import PINNED_BYTES, PIXELS, USER_EVENT_FEATURES, Api, Enqueue, Offer, common_features
from .memory import Mapping, Memory, Region
from .program import NewQueue

_USED_GROUPS = ("images", "maps", "rects", "native_events")
_RANKS = {"image_1d": 1, "image_2d": 2, "image_3d": 3}


class SessionApi(Api):
    retains, complete = False, COMPLETE

    @property
    def _session(self) -> Ref:
        return self.script.once("session", lambda: self.script.make("open", Name("device")))

    def _make(self, name: str, *arguments: Term) -> Ref:
        return self.script.make(name, self._session, *arguments)

    def _call(self, name: str, *arguments: Term, result: Term = None) -> int:
        return self.script.call(name, self._session, *arguments, result=result)

    def _enqueue(self, name: str, how: Enqueue, *arguments: Term) -> None:
        self._call(name, how.queue, *arguments, how.wait_for, result=how.event)

    def _allocate_with_array(self, name: str, nbytes: int) -> tuple[Ref, Host]:
        handle, host = self.script.ref(), Host(self.script.number(), 0, nbytes)
        self._call(name, nbytes, result=[handle, host])
        return handle, host

    def create_queue(self, spec: NewQueue) -> Ref:
        options = {"out_of_order": spec.out_of_order, "profiling": spec.profiling}
        return self._make("create_queue", *([Name(name), value] for name, value in options.items()))

    def create_memory(self, memory: Memory, contents: Host | None) -> None:
        spec = memory.spec
        if spec.kind == "sub_buffer":
            memory.handle = self._make("view", memory.allocation.whole.handle, spec.offset, spec.nbytes)
        elif spec.kind == "alloc_host_ptr":
            memory.handle, memory.host = self._allocate_with_array("allocate_shared", spec.nbytes)
        elif spec.family == "image":
            size = (spec.shape[0] // spec.pixel_bytes, *spec.shape[1 : _RANKS[spec.kind]])
            memory.handle = self._make("create_image", size, [f"u{spec.pixel[1]}", spec.pixel[0], False])
        else:
            memory.handle = self._make(
                *(("allocate_from", contents) if contents else ("allocate", spec.nbytes))
            )

    def pinned(self) -> Host:
        return self.script.once(
            "pinned", lambda: self._allocate_with_array("allocate_pinned", PINNED_BYTES)[1]
        )

    def release(self, kind: str, handle: Ref) -> None:
        self.script.add(Release(handle))

    def release_memory(self, memory: Memory) -> None:
        if memory.kind != "sub_buffer":
            self._call("free", memory.handle)
        self.script.add(Release(memory.handle))

    def transfer(self, kind: str, how: Enqueue, device: Region, host: Region, block: Host) -> None:
        array = block._replace(offset=host.start, nbytes=host.nbytes)
        if device.memory.family == "image":
            self._enqueue(f"{kind}_image", how, *_in_image(device), array)
        elif kind.endswith("_rect"):
            self._enqueue(kind, how, *_in_rows(device), array, device.size)
        else:
            self._enqueue(kind, how, *_in_buffer(device), array)

    def copy(self, kind: str, how: Enqueue, target: Region, source: Region) -> None:
        match target.memory.family, source.memory.family:
            case "image", "image":
                self._enqueue("copy_image", how, *_in_image(target)[:2], *_in_image(source))
            case "image", _:
                self._enqueue("copy_to_image", how, *_in_image(target), *_in_buffer(source))
            case _, "image":
                self._enqueue("copy_from_image", how, *_in_image(source), *_in_buffer(target))
            case _ if kind == "copy_rect":
                self._enqueue(kind, how, *_in_rows(target), *_in_rows(source), target.size)
            case _:
                self._enqueue(kind, how, *_in_buffer(target), *_in_buffer(source), target.nbytes)

    def fill(self, how: Enqueue, target: Region, pattern: Noise | bytes) -> None:
        if isinstance(pattern, bytes):
            self._enqueue("fill_image", how, *_in_image(target), pattern)
        else:
            self._enqueue("fill", how, *_in_buffer(target), target.nbytes, pattern)

    def map(self, how: Enqueue, region: Region, mode: str) -> Host:
        host = Host(self.script.number(), 0, region.nbytes)
        self._call(
            "map", how.queue, *_in_buffer(region), region.nbytes, mode, how.wait_for, result=[host, how.event]
        )
        return host

    def unmap(self, how: Enqueue, mapping: Mapping) -> None:
        self._enqueue("unmap", how, _in_buffer(mapping.region)[0], mapping.host)

    def marker(self, kind: str, how: Enqueue) -> None:
        self._enqueue(kind, how)

    def create_kernel(self, source: str) -> Ref:
        return self._make(
            "kernel", self.script.once(source, lambda: self._make("build", source, [])), kernels.NAME
        )

    def sampler(self) -> Ref:
        return self.script.once(
            "sampler", lambda: self._make("create_sampler", False, "clamp_to_edge", "nearest")
        )

    def set_argument(self, kernel: Ref, index: int, value: Term, transient: bool) -> None:
        name = (
            "set_local" if isinstance(value, int) else "set_value" if isinstance(value, bytes | Noise) else ""
        )
        self.script.call(
            name or "set_memory", kernel, index, value.handle if isinstance(value, Memory) else value
        )

    def launch(self, how: Enqueue, kernel: Ref, size: Size, local: Size | None, offset: Size | None) -> None:
        offsets = [offset] if offset else []
        self.script.call("launch", kernel, how.queue, size, local, *offsets, how.wait_for, result=how.event)

    def on_queue(self, kind: str, queue: Ref) -> None:
        self._call(kind, queue)

    def wait(self, events: Sequence[Ref]) -> None:
        self._call("wait", list(events))

    def status(self, event: Ref) -> int:
        return self._call("status", event)

    def user_event(self) -> Ref:
        return self._make("user_event")

    def set_user_event(self, event: Ref) -> None:
        self._call("set_user_event", event, COMPLETE)


def _format(pixel: tuple[int, int]) -> ImageFormat:
    return ImageFormat(np.dtype(f"u{pixel[1]}"), pixel[0], False)


def _in_buffer(region: Region) -> tuple[Term, int]:
    return region.memory.handle, region.start


def _in_rows(region: Region) -> tuple[Term, Size]:
    return region.memory.handle, (region.start, region.row_pitch, region.slice_pitch)


def _in_image(region: Region) -> tuple[Term, Size, Size]:
    rank, (origin, size) = _RANKS[region.memory.kind], region.in_pixels()
    return region.memory.handle, origin[:rank], size[:rank]


class SessionDriver:
    """Makes those calls."""

    def __init__(self, backend: Backend, device: DeviceInfo) -> None:
        self._device, self._session = device, backend.open(device)
        self._session.host_help = None  # it works around a driver's faults
        self._owners = {
            method: getattr(self._session, name) for name in _USED_GROUPS for method in vars(GROUPS[name])
        }

    def offer(self) -> Offer:
        session, device = self._session, self._device
        has = device.capabilities.__contains__
        images = session.images
        pixels = {
            kind: [p for p in PIXELS if images and images.supports_image((8,) * rank, _format(p))]
            for kind, rank in _RANKS.items()
        }
        optional = {
            "map unmap invalidate overlapping_maps": session.maps,
            "write_rect read_rect copy_rect": session.rects,
            "copy_host_ptr": has(Capability.ALLOCATE_FROM),
            "alloc_host_ptr": has(Capability.SHARED_MEMORY),
            "host_read host_write": has(Capability.SHARED_MEMORY) and not session.maps,
        }
        features = {name for names, present in optional.items() if present for name in names.split()}
        features |= common_features(device, pixels)
        if session.native_events and session.native_events.are_stream_operations:
            features -= USER_EVENT_FEATURES  # any call may wait for one, so a program could deadlock
        return Offer(False, frozenset(features), device.view_alignment, device.max_alloc, 16, pixels)

    def call(self, step: Call, arguments: list[Any], result: Term, keep: list[object]) -> Any:
        subject, *rest = arguments
        match step.name:
            case "open":
                return self._session
            case "create_queue":
                return self._session.create_queue(**dict(rest))
            case "create_image":
                rest[1] = ImageFormat(np.dtype(rest[1][0]), *rest[1][1:])
            case "build":
                return build_source(self._session, self._device, *rest)
            case "kernel":
                return self._session.kernel(*rest), {}
            case "set_local" | "set_value" | "set_memory":
                subject[1][rest[0]] = LocalMemory(rest[1]) if step.name == "set_local" else rest[1]
                return None
            case "launch":
                (kernel, held), (queue, size, local, *offsets, wait_for) = subject, rest
                values = [held[index] for index in range(len(held))]
                return kernel.launch(queue, values, size, local, offsets[0] if offsets else None, wait_for)
        return getattr(self._owners.get(step.name, self._session), step.name)(*rest)

    def constant(self, name: str) -> object:
        return name
