"""The last resort for a view that neither the driver nor the kernel can start at: a copy of it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from .._api.buffer import Buffer
from .._base.errors import Unsupported
from .._base.signature import Param
from .._engine.command import Operation, Step


def copy_views(
    operation: Operation, params: Sequence[Param], buffers: dict[int, Buffer], alignment: int
) -> tuple[list[Step], dict[int, Buffer], list[Step]]:
    """The steps before a launch, the buffers to launch on by position, and the steps after."""
    spans = {i: buffer._accesses("r")[0][:3] for i, buffer in buffers.items()}
    written = {span for i, span in spans.items() if params[i].access != "r"}
    for a, b in itertools.product(written, spans.values()):
        overlap = a != b and a[0] is b[0] and a[1] < b[2] and b[1] < a[2]
        if overlap and (a[1] % alignment or b[1] % alignment):
            raise Unsupported(
                f"{operation.label} can't be rewritten to take offsets (SPIR-V never can), so on this "
                f"device views that overlap a written one must start at multiples of {alignment} bytes"
            )
    before, after, copies = [], [], {}
    for i, buffer in buffers.items():
        if buffer._offset % alignment and spans[i] not in copies:
            transfers = buffer._context._transfers
            copy = copies[spans[i]] = buffer._context.empty(buffer._nbytes, "u1")
            operation.accesses = [*operation.accesses, *copy._accesses("w")]
            before.append(transfers.copy_step(copy, buffer))
            if spans[i] in written:
                after.append(transfers.copy_step(buffer, copy))
    operation.keep = operation.keep, copies
    return before, {i: copies.get(spans[i], buffer) for i, buffer in buffers.items()}, after
