"""Checks the arguments of a reduction or a scan, and makes its launches and copies one operation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from .._base.errors import ArgumentError, Unsupported
from .._base.signature import Param
from .._base.subscripts import Subscript, may_race
from .._base.values import BYTE, as_integers, describe
from .._engine import Command, Operation, QueueOrder
from .._memory.region import Region
from . import arguments
from .dispatch import Dispatcher
from .image_launcher import ImageLauncher, takes_images
from .index_range import IndexRange
from .launcher import Forms, Launcher
from .recording import RECORDINGS
from .sequences import sequence
from .sizing import Sizing
from .transfers import Transfers

_UNSEEN: Final = object()


class _Temporary:
    """What a launcher needs of a buffer."""

    def __init__(self, region: Region) -> None:
        self._region = region


class Reducer:
    def __init__(
        self, transfers: Transfers, dispatcher: Dispatcher, forms: Forms, label: str, plan: Any
    ) -> None:
        """`plan` is the compiler's `Plan`, whose module is loaded only when it is needed."""
        self._transfers, self._dispatcher, self._forms, self._label = transfers, dispatcher, forms, label
        self._group: int = plan.layout.group
        self._stretch: int = plan.layout.stretch
        self._most_groups: int = plan.layout.most_groups
        self._most_indices: int = plan.layout.most_indices
        self._partial_size: int = plan.partial_size
        self._is_scan: bool = plan.is_scan
        self._copied: tuple[int, ...] = plan.copied
        self.dtype: Any = plan.dtype
        self._element: Any = self.dtype.base
        count = len(forms.code.params) - len(self._copied) - 3
        self.params: tuple[Param, ...] = forms.code.params[:count]
        *copies, partials, result, size = forms.code.params[count:]
        copies = [each._replace(access="r") for each in copies]
        result = result._replace(name="out", access="w")
        try:
            arguments.check_pointer(result, self._element, ())
        except ValueError as error:
            raise self._error(f"accumulates in a type that its dtype does not describe: {error}") from None
        self._first_pass = self._launcher([*copies, partials._replace(access="w"), result, size])
        self._second_pass = self._launcher([*copies, partials._replace(access="r"), result, size])
        self._pointers = [at for at, param in enumerate(self.params) if arguments.is_pointer(param)]
        self._range = IndexRange(label, self.params, plan.use, forms.max_local_size)
        self._last: tuple[object, object, int] = (_UNSEEN, _UNSEEN, 0)
        """The global size and the buffers' lengths of the last call, and its number of indices."""
        self._reads: dict[int, list[Subscript]] = {}
        self._writes: dict[int, list[Subscript]] = {}
        """A scan's subscripts, by the position of their buffer."""
        for each in plan.use.subscripts if self._is_scan else ():
            if each.read:
                self._reads.setdefault(each.position, []).append(each)
            if each.written:
                self._writes.setdefault(each.position, []).append(each)

    def check_result(self, out: object) -> None:
        if (region := self._own_region(out)) is None:
            raise self._error(f"takes a Buffer of its own context as out, not {describe(out)}")
        if region.dtype != self._element or region.nbytes != self.dtype.itemsize:
            raise self._error(f"gives one {self.dtype}, but out is {out!r}")
        region.storage.check()

    def run(
        self, args: Any, out: Any, global_size: object, order: QueueOrder, wait_for: Sequence[Command]
    ) -> Command:
        if len(args) != len(self.params):
            names = ", ".join([param.name for param in self.params])
            raise self._error(f"takes {len(self.params)} arguments ({names}), not {len(args)}")
        values: list[Any] = list(args)
        steps: list[Operation] = []
        after: list[Operation] = []
        lengths: list[int | None] = []
        engine, has_gaps = self._transfers.engine, out._region.pattern is not None
        memories = [out._region.span[0]]
        for position in self._pointers:
            region = getattr(args[position], "_region", None)
            if type(region) is Region and region.storage.engine is engine:
                lengths.append(region.nbytes)
                memories.append(region.span[0])
                has_gaps = has_gaps or region.pattern is not None
            else:
                lengths.append(None if args[position] is None else -1)
        if has_gaps or self._copied or (self._is_scan and len(set(memories)) <= len(lengths)):
            self._pack(values, steps, after)
            self._separate(values, steps)
            if out._region.pattern is not None or (self._is_scan and self._is_among(out._region, values)):
                target, out = out._region, _Temporary(self._transfers.temporary(out._region))
                after.append(self._transfers.device_copy(target, out._region))
        asked, known, size = self._last
        is_same = global_size is asked or (type(global_size) is int and global_size == asked)
        if not is_same or lengths != known:
            size = self._size(values, global_size)
            self._last = None if global_size is None else size, lengths, size
        recorded, group = bool(RECORDINGS and self._dispatcher.recording(order)), self._group
        if size <= self._stretch:
            steps.append(self._first_pass.prepare((*values, None, out, size), group, None, None, recorded))
        else:
            groups = min((size - 1) // self._stretch + 1, self._most_groups)
            partials = _Temporary(self._transfers.allocate((groups * self._partial_size,), BYTE, False, True))
            first = (*values, partials, None, size)
            steps.append(self._first_pass.prepare(first, groups * group, None, None, recorded))
            if not self._is_scan:
                size, groups = groups, 1
            second = (*values, partials, out, size)
            steps.append(self._second_pass.prepare(second, groups * group, None, None, recorded))
        steps += after
        operation = steps[0] if len(steps) == 1 else sequence(self._label, steps)
        return self._dispatcher.run(operation, order, wait_for)

    def _size(self, values: list[Any], global_size: object) -> int:
        asked = None
        if global_size is not None:
            sizes = as_integers(global_size, f"{self._label}: global_size")
            if len(sizes) != 1 or sizes[0] >= arguments.SIZE_LIMIT // 2:
                raise self._error(f"takes one number under 2**62 as its global_size, not {global_size}")
            asked = sizes[0]
        try:
            size = self._range.count(values, 0, asked)
        except (ArgumentError, AttributeError):
            # An argument of the wrong type has no true length, and a launch names that mistake.
            self._first_pass.prepare((*values, None, None, 0), 0, None, None, False)
            raise
        if size > self._most_indices:
            raise Unsupported(
                f"{self._label} takes at most {self._most_indices} indices on this device, whose driver cuts "
                f"long loops short, and not {size}"
            )
        return size

    def _pack(self, values: list[Any], before: list[Operation], after: list[Operation]) -> None:
        """Put copies in place of views with gaps, which no kernel takes."""
        copies: dict[object, _Temporary] = {}
        for position in self._pointers:
            region = self._own_region(values[position])
            if region is None or region.pattern is None:
                continue
            key = region.storage, region.start, region.shape, region.strides, region.dtype
            if key not in copies:
                copies[key] = self._copy(region, before)
            values[position] = copies[key]
            if self.params[position].access != "r":
                after.append(self._transfers.device_copy(region, copies[key]._region))

    def _separate(self, values: list[Any], before: list[Operation]) -> None:
        """Have a scan read from copies wherever the store of one index may change what another reads."""
        for position in self._copied:
            region = self._own_region(values[position])
            values.append(None if region is None else self._copy(region, before))
        for position, reads in self._reads.items():
            read = self._own_region(values[position])
            for other, writes in self._writes.items():
                written = self._own_region(values[other])
                if other == position or read is None or written is None or not read.overlaps(written):
                    continue
                if may_race(reads, writes, written.start - read.start):
                    if position in self._writes:
                        names = f"{self.params[position].name!r} and {self.params[other].name!r}"
                        raise self._error(f"writes both {names}, which overlap; pass a copy() of one")
                    values[position] = self._copy(read, before)
                    break

    def _copy(self, region: Region, before: list[Operation]) -> _Temporary:
        region.storage.check()
        copy = self._transfers.temporary(region)
        before.append(self._transfers.device_copy(copy, region))
        return _Temporary(copy)

    def _is_among(self, result: Region, values: list[Any]) -> bool:
        for position in self._pointers:
            region = self._own_region(values[position])
            if region is not None and region.overlaps(result):
                return True
        return False

    def _own_region(self, arg: object) -> Region | None:
        """None for anything but a buffer of this context. The launch refuses those, with the cause."""
        region = getattr(arg, "_region", None)
        is_own = isinstance(region, Region) and region.storage.engine is self._transfers.engine
        return region if is_own else None

    def _launcher(self, own: list[Param]) -> Launcher:
        forms, name = self._forms, self._forms.code.name
        sizing = Sizing(
            name, self._transfers.engine.info, forms.code.required_local_size, forms.max_local_size
        )
        launcher = ImageLauncher if takes_images(self.params) else Launcher
        return launcher(self._transfers, self._dispatcher, forms, (*self.params, *own), name, sizing)

    def _error(self, text: str) -> ArgumentError:
        return ArgumentError(f"{self._label} {text}")
