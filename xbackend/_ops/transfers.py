"""Chooses how each copy and fill is lowered, from its operands and the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from math import prod
from typing import Any, Final

import numpy as np

from .._base.errors import ArgumentError, OutOfMemory
from .._base.placeholder import Placeholder
from .._base.signature import KernelCode
from .._base.values import BYTE
from .._engine import Call, Engine, Memory, Operation
from .._memory import views
from .._memory.allocator import Allocator
from .._memory.block import Block
from .._memory.region import Region, Shape, Storage, accessing, overlap
from ..plugin import Capability, Handle
from . import fills, host, snapshots, strided
from .copies import Copy, Transfer
from .dispatch import Dispatcher
from .image_transfers import ImageTransfers
from .sequences import relay, sequence
from .staging import ONE_CHUNK, Bridge, Staging

_UNSTAGED: Final = 16 << 10  # drivers copy this much into the command itself
_HALO: Final = 64 << 10  # a view this small crosses sooner in two commands than packed, bridged and unpacked
_PRESET: Final = 64 << 10  # more would come from the system each time, in pages that have yet to fault
_PADDING: Final[Any] = np.zeros(_PRESET // 8, np.uint8)  # the most that the pool adds
_UP: Final = "an upload"
_DOWN: Final = "a download"


class Transfers:
    def __init__(
        self,
        owner: object,
        engine: Engine,
        allocator: Allocator,
        staging: Staging,
        compile: Callable[[str, str], KernelCode],
    ) -> None:
        """What it allocates keeps `owner` alive."""
        session = engine.session
        self.engine, self.staging = engine, staging
        self.strided = strided.StridedCopies(engine, compile)
        self._owner, self._allocator = owner, allocator
        self._visible = "shared" if Capability.SHARED_MEMORY in engine.capabilities else "device"
        self._presets = Capability.ALLOCATE_FROM in engine.capabilities
        self._write: Callable[..., Handle] = session.write
        self._read: Callable[..., Handle] = session.read
        self._copy: Callable[..., Handle] = session.copy
        self._fill: Callable[..., Handle] = session.fill
        self._marker: Callable[..., Handle] = session.marker
        self.images = ImageTransfers(self, owner, allocator)

    def allocate(self, shape: Shape, dtype: Any, host_visible: bool, may_take_over: bool) -> Region:
        engine = self.engine
        if engine.closed:
            engine.check()
        nbytes = prod(shape) * dtype.itemsize
        if nbytes:
            storage = self._allocator.allocate(
                self._visible if host_visible else "device", nbytes, may_take_over
            )
        else:
            storage = Storage(engine, Block(None, "device", 0), Memory(0), None, 0)
            storage.writable_in = None  # a kernel gets NULL for it, which is not the usual way
        storage.owner = self._owner
        return Region(storage, 0, shape, dtype, nbytes)

    def temporary(self, like: Region) -> Region:
        return self.allocate(like.shape, like.dtype, False, True)

    def nothing(self, label: str, nbytes: int = -1) -> Operation:
        operation = Call(label, self._marker)
        operation.nbytes = nbytes
        return operation

    def preset(self, dispatcher: Dispatcher, region: Region, array: Any) -> bool:
        """Give new and idle memory a small array's contents with no command, if the device can."""
        engine, block = self.engine, region.storage.block
        if not self._presets or not 0 < block.size <= _PRESET or block.kind != "device":
            return False
        if engine.is_tracing or snapshots.is_awaited(dispatcher, array):
            return False
        data = host.as_bytes(array)
        if region.nbytes < block.size:
            data = np.concatenate((data, _PADDING[: block.size - region.nbytes]))
        try:
            block.handle = engine.session.allocate_from(data)
        except OutOfMemory:
            return False
        return True

    def upload(self, region: Region, array: Any, private: bool = False) -> Operation:
        """Nothing else knows of a `private` array, so it is not tracked. It is contiguous."""
        check_writable(region)
        if not region.nbytes:
            return self.nothing(_UP, 0)
        if region.storage.image is not None:
            return self.images.upload(region, array, private)
        shares = not private and may_share(region) and overlap(region.span, host.span_of(array))
        if region.pattern is not None or shares:
            if not shares and (rows := self.strided.transfer(_UP, region, array, True)) is not None:
                rows.reads = [] if private else [host.span_of(array)]
                return accessing(rows, None, region)
            packed = self.temporary(region)
            upload = self.upload(packed, array, private)
            return relay(_UP, upload, self.device_copy(region, packed), region.nbytes)
        if not private and not array.flags.c_contiguous:
            dense = np.empty(array.shape, array.dtype)
            return sequence(_UP, [host.HostCopy(dense, array), self.upload(region, dense)], region.nbytes)
        data = host.as_bytes(array)
        operation: Operation
        if not self.staging.is_discrete or host.is_pinned(array):
            operation = Transfer(_UP, self._write, region, data)
        elif region.nbytes <= _UNSTAGED:
            operation = Transfer(_UP, self._write, region, data)
            operation.uses_host_early, operation.is_simple = not private, private
        else:
            operation = self.staging.transfer(_UP, region, data, True)
        operation.writes = (region.span,)
        if not private:
            operation.reads = [host.dense_span(array, data)]
        return operation

    def download(self, array: Any, region: Region, private: bool = False) -> Operation:
        if not region.nbytes:
            return self.nothing(_DOWN, 0)
        if region.storage.image is not None:
            return self.images.download(array, region, private)
        shares = not private and may_share(region) and overlap(region.span, host.span_of(array))
        if region.pattern is not None or shares:
            if not shares and (rows := self.strided.transfer(_DOWN, region, array, False)) is not None:
                rows.writes = [] if private else [host.span_of(array)]
                return accessing(rows, region, None)
            packed = self.temporary(region)
            packing = self.device_copy(packed, region)
            return relay(_DOWN, packing, self.download(array, packed, private), region.nbytes)
        if not private and not array.flags.c_contiguous:
            dense = np.empty(array.shape, array.dtype)
            return sequence(_DOWN, [self.download(dense, region), host.HostCopy(array, dense)], region.nbytes)
        data = host.as_bytes(array)
        operation: Operation
        if not self.staging.is_discrete or host.is_pinned(array):
            operation = Transfer(_DOWN, self._read, region, data)
        else:
            operation = self.staging.transfer(_DOWN, region, data, False)
        operation.reads = (region.span,)
        if not private:
            operation.writes = [host.dense_span(array, data)]
        return operation

    def own_download(self, region: Region) -> tuple[Operation, np.ndarray[Any, Any], Any]:
        """Return a download for a caller that waits for it, its new array, and any chunk that holds that.

        If there is a chunk, the caller must copy the array before dropping the chunk.
        """
        nbytes, chunk = region.nbytes, None
        is_direct = region.pattern is None and region.storage.image is None and nbytes > 0
        if self.staging.is_discrete:
            chunk = self.staging.chunks.take(nbytes) if is_direct and nbytes <= ONE_CHUNK else None
            is_direct = chunk is not None
        array = np.ndarray(region.shape, region.dtype, chunk)
        if not is_direct:
            return self.download(array, region, True), array, None
        operation = Transfer(_DOWN, self._read, region, array.ravel().view(BYTE) if chunk is None else chunk)
        operation.reads = (region.span,)
        return operation, array, chunk

    def host_copy(self, target: Any, source: Any) -> Operation:
        return host.HostCopy(target, source) if source.nbytes else self.nothing("a host copy", 0)

    def device_copy(self, target: Region, source: Region) -> Operation:
        if target.storage.writable_in is None:
            check_writable(target)
        if not source.nbytes:
            return self.nothing("a copy", 0)
        if target.storage.image is not None or source.storage.image is not None:
            return self.images.copy(target, source)
        if target.pattern is None and source.pattern is None:
            if target.span[0] is not source.span[0] or not target.overlaps(source):
                return Copy(self._copy, target, source)
        elif not strided.share_bytes(target, source):
            if target.shape == source.shape:
                return self.strided.copy(target, source)
            if (alike := views.reshaped(source, target.shape)) is not None:
                return self.strided.copy(target, alike)
            if (alike := views.reshaped(target, source.shape)) is not None:
                return self.strided.copy(alike, source)
        between = self.temporary(source)  # drivers refuse an overlap
        return relay(
            "a copy", self.device_copy(between, source), self.device_copy(target, between), source.nbytes
        )

    def fill(self, region: Region, value: object) -> Operation:
        if region.storage.writable_in is None:
            check_writable(region)
        if type(value) is Placeholder:
            return fills.OpenFill(functools.partial(self.fill, region), region, value)
        element = fills.element_bytes(region.dtype, value)
        if region.span[5] and region.nbytes and not region.nbytes % 16 and not 16 % len(element):
            return fills.Fill(self._fill, region, element * (16 // len(element)))  # the usual case
        return self.fill_bytes(region, element)

    def fill_bytes(self, region: Region, element: bytes) -> Operation:
        if not region.nbytes:
            return self.nothing("a fill", 0)
        if region.pattern is not None:
            if (direct := self.strided.fill(region, element)) is not None:
                return direct
            one = self.allocate((), region.dtype, False, False)
            steps = [self.fill_bytes(one, element), self.strided.copy(region, one, (0,) * len(region.shape))]
            return sequence("a fill", steps, region.nbytes)
        pattern = fills.pattern_for(region, element)
        if pattern is None:
            return sequence("a fill", self._doubling(region, element), region.nbytes)
        return fills.Fill(self._fill, region, pattern)

    def _doubling(self, region: Region, element: bytes) -> list[Operation]:
        """For an element that drivers can't repeat: upload a few, then keep doubling them."""
        copies = min(region.nbytes // len(element), max(1, _UNSTAGED // len(element)))
        filled = copies * len(element)
        start = region.as_bytes(0, filled)
        seed: Operation = Transfer(_UP, self._write, start, np.frombuffer(element * copies, np.uint8))
        seed.writes = [start.span]
        steps = [seed]
        while filled < region.nbytes:
            size = min(filled, region.nbytes - filled)
            steps.append(Copy(self._copy, region.as_bytes(filled, filled + size), region.as_bytes(0, size)))
            filled += size
        return steps


def between(to: Transfers, target: Region, origin: Transfers, source: Region) -> Operation:
    """A copy from one context to another."""
    check_writable(target)
    if not source.nbytes:
        return elsewhere(to, to.nothing("a copy", 0))
    if source.nbytes <= _HALO and (source.pattern is not None or target.pattern is not None):
        array = np.empty(source.shape, source.dtype)
        down, up = origin.download(array, source, True), to.upload(target, array, True)
        return sequence("a copy", [elsewhere(origin, down), elsewhere(to, up)], source.nbytes)
    before: list[Operation] = []
    after: list[Operation] = []
    if source.pattern is not None or source.storage.image is not None or source.overlaps(target):
        packed = origin.temporary(source)
        before, source = [elsewhere(origin, origin.device_copy(packed, source))], packed
    if target.pattern is not None or target.storage.image is not None:
        packed = to.temporary(target)
        after, target = [elsewhere(to, to.device_copy(target, packed))], packed
    bridge = Bridge(to.staging, target, origin.staging, source)
    return sequence("a copy", [*before, bridge, *after], source.nbytes)


def elsewhere(home: Transfers, operation: Operation) -> Operation:
    """An operation of that context's, which any context's queue can take."""
    for part in operation.parts or [operation]:
        part.runs_on = part.runs_on or home.engine
    return sequence(operation.label, [operation], operation.nbytes)


def may_share(region: Region) -> bool:
    """Whether a host array may lie in a region. Drivers refuse a transfer between bytes that overlap."""
    return region.storage.wrapper is not None or region.storage.memory.is_exposed


def check_writable(region: Region) -> None:
    if region.storage.read_only:
        raise ArgumentError("this buffer wraps read-only memory, so it can't be written; use its copy()")


def check_match(target: Any, source: Any) -> None:
    """Of regions or arrays."""
    if target.nbytes != source.nbytes or (target.dtype is not source.dtype and target.dtype != source.dtype):
        raise ArgumentError(
            f"can't copy {prod(source.shape)} elements of {source.dtype} to {prod(target.shape)} of "
            f"{target.dtype}: the dtype and the size must be equal"
        )
