"""Makes a call of another library's one of our operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._engine import NATIVE, Operation
from .._memory.region import Region
from ..plugin import Handle, Sharing
from .sequences import covering, sequence
from .transfers import Transfers, check_writable


class NativeCall(Operation):
    """Its one part and its `closing` bracket what the function enqueues, and copy views in and out."""

    where, is_simple = NATIVE, False

    def __init__(
        self,
        transfers: Transfers,
        function: Callable[..., object],
        reads: Sequence[Region],
        writes: Sequence[Region],
    ) -> None:
        self.label = f"the native function {getattr(function, '__name__', type(function).__name__)!r}"
        self._engine, self._function = transfers.engine, function
        before: list[Operation] = []
        after: list[Operation] = []
        copies: dict[object, Region] = {}
        for region in writes:
            check_writable(region)
        for region in (*writes, *reads):
            if self._needs_copy(region) and _key(region) not in copies:
                copies[_key(region)] = copy = transfers.temporary(region)
                before.append(transfers.device_copy(copy, region))
                if any(region is each for each in writes):
                    after.append(transfers.device_copy(region, copy))
        self._operands = [copies.get(_key(region), region) for region in (*reads, *writes)]
        # The function may update what it writes, as a kernel may with a pointer that is not const.
        call = Operation()
        call.reads = [span for region in self._operands for span in region.spans()]
        call.writes = [span for region in self._operands[len(reads) :] for span in region.spans()]
        opening = sequence(self.label, before) if before else transfers.nothing(self.label)
        self.parts, self.closing = [opening], sequence(self.label, [*after, transfers.nothing(self.label)])
        self.reads, self.writes = call.reads, call.writes
        if copies:
            covering(self, [*before, call, *after])

    def enqueue(self, queue: Handle) -> None:
        engine = self._engine
        natives = [self._export(region, queue) for region in self._operands]
        self._function(engine.locked(engine.interop.export, "queue", queue), *natives)

    def _needs_copy(self, region: Region) -> bool:
        """Where a view is an object of the driver's, using it beside its parent is undefined."""
        has_objects = self._engine.info.view_alignment > 1
        is_part = region.start != region.storage.first or region.nbytes != region.storage.nbytes
        if region.storage.image is not None:
            return False
        return bool(region.nbytes) and (
            region.pattern is not None or (has_objects and (is_part or region.start > 0))
        )

    def _export(self, region: Region, queue: Handle) -> Any:
        engine, storage = self._engine, region.storage
        if not region.nbytes:
            return None
        if storage.image is not None:
            return engine.locked(engine.interop.export, "image", storage.block.handle)
        sharing = Sharing(
            queue if engine.interop.memory_has_queue else None, storage.read_only, storage.lease
        )
        place = storage.block.handle, region.start, region.nbytes
        return engine.locked(engine.interop.export, "memory", *place, sharing)


def _key(region: Region) -> object:
    return region.span[:3], region.shape, region.strides
