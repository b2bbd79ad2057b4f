"""The three operations of a map: its accesses, what opens it, and what closes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np

from .._engine import Call, Join, Operation, Span
from .._memory.region import Region
from ..plugin import Handle
from . import host
from .transfers import Transfers

_LABEL: Final = "a map"


class Map:
    _mapped: Any = None
    """The driver's array, between its map and unmap."""

    def __init__(
        self, transfers: Transfers, region: Region, mode: str, host_array: Callable[..., Any]
    ) -> None:
        """`host_array` makes the array, from a shape and a dtype, if the map must copy."""
        storage, engine = region.storage, transfers.engine
        self._transfers, self._region, self._mode = transfers, region, mode
        native = engine.session.maps is not None
        # While any part of an allocation is mapped natively, what commands do with the rest is undefined.
        self._copies = (
            not storage.block.address or not region.nbytes or (native and region.nbytes < storage.nbytes)
        )
        self._native = native and not self._copies
        if self._copies:
            self.array: Any = host_array(region.shape, region.dtype)
        else:  # the array keeps the block itself, so it is valid memory for as long as it lives
            self.array = np.ndarray(
                region.shape, region.dtype, storage.block.on_host(storage.lease), region.start
            )

    def whole(self) -> Operation:
        region, mode = self._region, self._mode
        opening: Operation
        if self._native:
            opening = Call(_LABEL, self._map)
            opening.is_brief = True
        elif self._copies and mode != "w":
            opening = self._transfers.download(self.array, region, True)
        else:
            opening = Join(_LABEL)
        opening.is_awaited = True
        whole = Join(_LABEL)
        whole.parts, whole.regions = [opening], region
        if mode != "w":
            whole.reads = region.spans()
        if mode != "r":
            whole.writes = region.spans()
        return whole

    def closing(self, write_back: bool) -> Operation:
        if self._copies and write_back:
            return self._transfers.upload(self._region, self.array, True)
        operation = Call(_LABEL, self._unmap) if self._native else Join(_LABEL)
        operation.is_brief = True
        return operation

    def array_span(self) -> Span | None:
        """Return the array's bytes. Commands that were given it inside the block come before the end."""
        is_used = self.array.nbytes and self._transfers.engine.may_use_arrays()
        return host.span_of(self.array) if is_used else None

    def _map(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        region, session = self._region, self._transfers.engine.session
        memory = region.storage.block.handle
        assert session.maps is not None
        self._mapped, event = session.maps.map(
            queue, memory, region.start, region.nbytes, self._mode, wait_for
        )
        return event

    def _unmap(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        session = self._transfers.engine.session
        assert session.maps is not None
        return session.maps.unmap(queue, self._region.storage.block.handle, self._mapped, wait_for)
