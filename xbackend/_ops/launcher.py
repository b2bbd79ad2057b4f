"""Checks a kernel's arguments, and makes the operation that launches it."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from typing import Any, Final

from .._base.ctype import ctype
from .._base.errors import ArgumentError, ClosedError, Error, Unsupported
from .._base.placeholder import Placeholder
from .._base.signature import KernelCode, Param
from .._base.values import describe
from .._engine import Engine, Operation, Span
from .._memory.region import Region
from ..plugin import Capability, Handle, LocalMemory
from . import arguments, unrolled, view_copies
from .arguments import Local
from .dispatch import Dispatcher, outside_a_recording
from .launch import EmptyLaunch, KernelObject, Launch
from .scalars import Blank, Packer, packer
from .sequences import sequence
from .sizing import Grid, Sizing
from .transfers import Transfers

# The forms of a kernel. They combine.
_SHIFTED: Final = 1
"""It takes the offsets of its views as arguments."""
_OFFSET: Final = 2
"""It takes a global offset as arguments."""

_long: Final[Callable[[int], bytes]] = struct.Struct("=q").pack


class Bound:
    """An image or a sampler that `ImageLauncher` has checked: its value for the plugin, and its accesses."""

    def __init__(self, value: object, reads: list[Region], writes: list[Region]) -> None:
        self.value, self.reads, self.writes = value, reads, writes


class _Slot:
    """A parameter, with what its last argument taught."""

    def __init__(self, index: int, param: Param) -> None:
        self.index, self.param = index, param
        self.is_bound = bool(param.image_ndim or param.is_sampler)
        self.is_pointer = arguments.is_pointer(param) and not self.is_bound
        self.reads = param.access != "w"
        self.writes = param.access != "r"
        self.alignment = param.alignment
        is_number = not (self.is_bound or self.is_pointer or param.space == "local") and param.lanes == 1
        self.packer: Packer | None = packer(param.dtype) if is_number else None
        self.dtype: object = None
        """A dtype that has been accepted in any shape."""


class Forms:
    """The kernel objects of one kernel's code, which its launchers share."""

    def __init__(self, engine: Engine, code: KernelCode) -> None:
        self._engine = engine
        self.code = code
        self.made: list[KernelObject | None] = [None] * 4
        self._twin: Forms | None = None

    def with_software_images(self) -> Forms:
        if self._twin is None:
            self._twin = Forms(self._engine, self.code.with_software_images())
        return self._twin

    def get(self, form: int, own: bool = False) -> KernelObject | None:
        """None if the code has no such form. One's `own` keeps its arguments from replay to replay."""
        made = self.made[form]
        if made is not None and not own:
            return made
        code = self.code
        if code.unsupported:
            raise Unsupported(code.unsupported)
        if made is None:
            self._engine.check()
            self._engine.check_may_wait()
        if form & _OFFSET:
            loaded = code.load_offset(bool(form & _SHIFTED))
        else:
            loaded = code.load_shifted() if form else code.load()
        if loaded is None:
            return None
        if made is None:
            made = self.made[form] = KernelObject(self._engine, loaded[0], loaded[1])
        return KernelObject(self._engine, loaded[0], loaded[1]) if own else made

    def max_local_size(self) -> int:
        made = self.get(0)
        assert made is not None
        return made.kernel.max_local_size

    def preferred_local_multiple(self) -> int:
        made = self.get(0)
        assert made is not None
        return made.kernel.preferred_local_multiple

    def forget(self) -> None:
        if self._twin is not None:
            self._twin.forget()
        self.made = [None] * 4


class Launcher:
    def __init__(
        self,
        transfers: Transfers,
        dispatcher: Dispatcher,
        forms: Forms,
        params: tuple[Param, ...],
        name: str,
        sizing: Sizing,
    ) -> None:
        engine = transfers.engine
        self._transfers, self._engine, self._forms, self._sizing = transfers, engine, forms, sizing
        self._dispatcher = dispatcher
        self._label = f"kernel {name!r}"
        self._slots = [_Slot(index, param) for index, param in enumerate(params)]
        self._pointers = [slot for slot in self._slots if slot.is_pointer]
        self._unsupported = forms.code.unsupported
        self._static_local = forms.code.static_local_bytes
        self._local_memory = engine.info.local_memory
        self._is_refused = bool(self._unsupported) or self._static_local > self._local_memory
        self._alignment = engine.info.view_alignment
        self._offset_end = engine.info.max_offset_end * (Capability.GLOBAL_OFFSET in engine.capabilities)
        self._calls = 0
        self.prepare: Callable[..., Operation] = self.check

    def check(
        self,
        args: tuple[Any, ...],
        global_size: object,
        local_size: object,
        global_offset: object,
        recorded: bool,
    ) -> Operation:
        """Check the arguments, and return the operation. `prepare` is this, or a quicker version of it."""
        slots = self._slots
        if len(args) != len(slots) or self._is_refused:
            raise self._wrong_call(args)
        if recorded:  # a graph keeps its arguments, and a `HasBuffer` may have another buffer by then
            args = tuple([getattr(arg, "buffer", arg) if hasattr(arg, "_region") else arg for arg in args])
        values: list[Any] = []
        reads: list[Span] = []
        writes: list[Span] = []
        blanks: list[Blank] = []
        has_views = False
        for slot, arg in zip(slots, args, strict=True):
            if slot.is_pointer:
                region = None if arg is None else self._checked_region(slot, arg)
                if region is None or not region.nbytes:
                    values.append(None)
                    continue
                values.append(region.storage.block.handle)
                has_views = has_views or region.start != 0
                if slot.reads:
                    reads.append(region.span)
                if slot.writes:
                    writes.append(region.span)
            elif slot.is_bound:
                values.append(arg.value)
                reads += [each.span for each in arg.reads]
                writes += [each.span for each in arg.writes]
            elif slot.param.space == "local":
                values.append(self._local(slot, arg, values))
            elif isinstance(arg, Placeholder):
                blanks.append(Blank(arg, slot.index, functools.partial(self._value, slot)))
                values.append(bytes(arguments.value_size(slot.param)))
            else:
                values.append(self._value(slot, arg))
        grid = self._sizing.grid(args, global_size, local_size, global_offset)
        if blanks and not recorded:
            raise outside_a_recording(self._label, blanks[0].name)
        if grid.is_empty:
            launch: Launch = EmptyLaunch(self._label, self._engine.session.marker, values, (), None)
            reads += writes  # it overwrites nothing, so it must not clear a failure
        elif grid.offset is not None or grid.later is not None:
            return self._unusual(args, values, reads, writes, blanks, grid, recorded)
        elif has_views:
            if (on_views := self._on_views(args, values, grid, recorded)) is None:
                return self._unusual(args, values, reads, writes, blanks, grid, recorded)
            launch = on_views
        else:
            kernel = self._forms.get(0, recorded)
            assert kernel is not None
            launch = Launch(self._label, kernel.launch, values + grid.bounds, grid.size, grid.group)
        launch.reads = reads
        launch.writes = writes
        launch.regions = args
        if blanks:
            launch.leave_blank(blanks)
        elif not recorded and not grid.is_empty:
            self._note_call(args)
        return launch

    def _note_call(self, args: tuple[Any, ...]) -> None:
        """Write a quicker `prepare` for such arguments at the 2nd, 16th and 128th call that came here."""
        self._calls += 1
        if self._calls in (2, 16, 128):
            quicker = unrolled.unroll(
                self._slots,
                args,
                self._sizing,
                self._alignment > 1,
                engine=self._engine,
                forms=self._forms,
                shifted=_SHIFTED,
                argument=self._argument,
                label=self._label,
                otherwise=self.prepare,
            )
            self.prepare = quicker or self.prepare

    def _on_views(
        self, args: tuple[Any, ...], values: list[Any], grid: Grid, recorded: bool
    ) -> Launch | None:
        """Return a launch on views that need no copy, or None.

        Where views are objects of the driver, the kernel adds the offsets instead. Using such an object while
        another command uses its parent is undefined, and drivers do get it wrong.
        """
        shifts, values = [], values + grid.bounds
        for slot in self._pointers:
            start = 0 if values[slot.index] is None else args[slot.index]._region.start
            if start % slot.alignment:
                return None
            if self._alignment > 1:
                shifts.append(_long(start))
            elif start:
                values[slot.index] = self._argument(args[slot.index]._region)
        if (kernel := self._forms.get(_SHIFTED if shifts else 0, recorded)) is None:
            return None
        return Launch(self._label, kernel.launch, values + shifts, grid.size, grid.group)

    def _unusual(
        self,
        args: tuple[Any, ...],
        values: list[Any],
        reads: list[Span],
        writes: list[Span],
        blanks: list[Blank],
        grid: Grid,
        recorded: bool,
    ) -> Operation:
        """Return a launch at an offset, in several pieces, or on views that need copies."""
        regions: dict[int, Region] = {}
        shifts: list[Any] = []
        has_views = False
        for index, slot in enumerate(self._slots):
            if slot.is_pointer:
                start = 0
                if values[index] is not None:
                    region: Region = args[index]._region
                    regions[index], start = region, region.start
                    has_views = has_views or start != 0
                shifts.append(_long(start))
        form = 0 if grid.offset is None or _end(grid) <= self._offset_end else _OFFSET
        # Wrapped memory may start anywhere, and a pointer to wide vectors then gets an aligned copy of it.
        alignments = {index: self._slots[index].alignment for index in regions}
        needs_copies = any(region.start % alignments[index] for index, region in regions.items())
        may_shift = has_views and self._alignment > 1 and not needs_copies
        kernel = self._forms.get(form | _SHIFTED, recorded) if may_shift else None
        before: list[Operation] = []
        after: list[Operation] = []
        if kernel is None:
            shifts = []
            kernel = self._forms.get(form, recorded)
            if kernel is None:
                raise Unsupported(f"{self._label} can't be rewritten to take a global_offset on this device")
            if needs_copies or (has_views and self._alignment > 1):
                alignments = {index: max(each, self._alignment) for index, each in alignments.items()}
                written = [index for index in regions if self._slots[index].writes]
                view_copies.align(self._transfers, self._label, regions, alignments, written, before, after)
                reads = [*reads, *[span for step in before for span in step.writes]]
                writes = [*writes, *[span for step in after for span in step.reads]]
            for index, region in regions.items():
                values[index] = self._argument(region)
        if form:
            origin: Any = grid.offset
            shifts += [_long(each) for each in (*origin, 0, 0)[:3]]
        launches: list[Operation] = []
        for piece in [grid] if grid.later is None else [grid, *grid.later]:
            launch = Launch(
                self._label, kernel.launch, values + piece.bounds + shifts, piece.size, piece.group
            )
            launch.reads, launch.writes, launch.regions = reads, writes, args
            launch.leave_blank(blanks)
            launch.offset = None if form else grid.offset
            launches.append(launch)
        return (
            sequence(self._label, before + launches + after) if before or len(launches) > 1 else launches[0]
        )

    def _argument(self, region: Region) -> Handle:
        memory = region.storage.block.handle
        if not region.start:
            return memory
        if region.argument is None:
            region.argument = self._engine.call(
                self._engine.session.view, memory, region.start, region.nbytes
            )
        return region.argument

    def _wrong_call(self, args: tuple[Any, ...]) -> Error:
        if self._unsupported:
            return Unsupported(self._unsupported)
        if self._static_local > self._local_memory:
            return ArgumentError(
                f"{self._label} declares {self._static_local} bytes of local memory, which is over the "
                f"device's {self._local_memory}"
            )
        names = ", ".join(slot.param.name for slot in self._slots)
        return ArgumentError(f"{self._label} takes {len(self._slots)} arguments ({names}), not {len(args)}")

    def _checked_region(self, slot: _Slot, arg: object) -> Region:
        region = getattr(arg, "_region", None)
        if not isinstance(region, Region):
            raise self._mistake(slot, arg, "a pointer takes a Buffer (see to_device) or None")
        storage = region.storage
        if storage.engine is not self._engine:
            raise self._mistake(slot, arg, "it belongs to another context; queue.copy brings it here")
        if storage.freed:
            self._engine.check()
            raise ClosedError(f"{self._label}, parameter {slot.param.name!r}: the buffer has been freed")
        if region.dtype is not slot.dtype:
            try:
                arguments.check_pointer(slot.param, region.dtype, region.shape)
            except ValueError as error:
                raise self._mistake(slot, arg, str(error)) from None
            if slot.param.lanes != 3:  # only for those does the shape matter
                slot.dtype = region.dtype
        if region.pattern is not None:
            raise self._mistake(slot, arg, "a kernel takes only contiguous views; pass its copy()")
        if (
            region.nbytes
            and region.start % slot.alignment
            and (region.start - storage.first) % slot.alignment
        ):
            raise self._mistake(slot, arg, f"the view does not start at a multiple of {slot.alignment} bytes")
        if storage.read_only and slot.writes:
            raise self._mistake(slot, arg, "it is read-only; make the pointer const, or pass its copy()")
        return region

    def _value(self, slot: _Slot, arg: object) -> bytes:
        data = None if slot.packer is None else slot.packer.pack(arg)
        try:
            return data or arguments.value_bytes(slot.param, arg)
        except ValueError as error:
            raise self._mistake(slot, arg, str(error)) from None

    def _local(self, slot: _Slot, arg: object, earlier: list[Any]) -> LocalMemory:
        if not isinstance(arg, Local):
            raise self._mistake(slot, arg, "local memory takes xb.Local(nbytes)")
        total = self._static_local + arg.nbytes + sum([v.nbytes for v in earlier if type(v) is LocalMemory])
        if total > self._local_memory:
            reason = f"{total} bytes of local memory is over the device's {self._local_memory}"
            raise self._mistake(slot, arg, reason)
        return LocalMemory(arg.nbytes)

    def _mistake(self, slot: _Slot, arg: object, reason: str) -> ArgumentError:
        region = getattr(arg, "_region", None)
        given = f"a buffer of {_spell(region.dtype)}" if isinstance(region, Region) else describe(arg)
        given = repr(arg) if hasattr(arg, "_pixels") else given
        where = f"{self._label}, parameter {slot.param.name!r}"
        return ArgumentError(
            f"{where}: expected {_expected(slot.param)}, got {given}{reason and ': '}{reason}"
        )


def _end(grid: Grid) -> int:
    offset: Any = grid.offset
    size: Any = grid.size
    return int(max(offset) + max(size))


def _spell(dtype: Any) -> str:
    """numpy's name for a dtype, and C's too if it has one."""
    try:
        return f"{dtype} ({ctype(dtype)})"
    except (TypeError, Unsupported):
        return f"{dtype} ({dtype.itemsize} bytes)"


def _expected(param: Param) -> str:
    if param.dtype is None or param.space == "local":
        return param.ctype
    detail = f"{param.dtype.itemsize} bytes" if param.dtype.kind == "V" else param.dtype
    return f"{param.ctype} ({detail})"
