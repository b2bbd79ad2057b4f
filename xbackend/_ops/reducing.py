"""Checks a reduction's arguments, and makes its launches and copies one operation."""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from .._base.errors import ArgumentError
from .._base.signature import Param
from .._base.values import as_integers, describe
from .._engine import Command, Operation, Stream
from .._memory.region import Region
from . import arguments
from .dispatch import Dispatcher
from .image_launcher import ImageLauncher, takes_images
from .launcher import Forms, Launcher
from .sequences import sequence
from .sizing import Sizing
from .transfers import Transfers

_BYTE: Final[Any] = np.dtype(np.uint8)


class _Temporary:
    """What a launcher needs of a buffer."""

    def __init__(self, region: Region) -> None:
        self._region = region


def _region_of(arg: object) -> Region | None:
    region = getattr(arg, "_region", None)
    return region if isinstance(region, Region) else None


class Reducer:
    def __init__(self, transfers: Transfers, dispatcher: Dispatcher, forms: Forms, plan: Any) -> None:
        """`plan` is the compiler's `Plan`, whose module is loaded only when it is needed."""
        self._transfers, self._dispatcher, self._forms = transfers, dispatcher, forms
        self._label = f"reduction {forms.code.name!r}"
        self._group: int = plan.layout.group
        self._stretch: int = plan.layout.stretch
        self._most_groups: int = plan.layout.most_groups
        self._partial_size: int = plan.accumulator.size
        self.dtype: Any = plan.accumulator.dtype
        self._shape: tuple[int, ...] = self.dtype.shape
        self._element: Any = self.dtype.base
        self.params: tuple[Param, ...] = forms.code.params[:-3]
        partials, result, size = forms.code.params[-3:]
        result = (plan.result or result)._replace(name="out", access="w")
        try:
            arguments.check_pointer(result, self._element, ())
        except ValueError as error:
            raise self._error(f"accumulates in a type that its dtype does not describe: {error}") from None
        self._first_pass = self._launcher([partials._replace(access="w"), result, size])
        self._second_pass = self._launcher([partials._replace(access="r"), result, size])
        self._pointers = [i for i, param in enumerate(self.params) if arguments.is_pointer(param)]
        self._element_sizes = [arguments.element_size(param) for param in self.params]
        indexed = [i for i in self._pointers if self.params[i].name in plan.indexed]
        self._sized_by = (indexed or self._pointers or [-1])[0]
        # The buffers that are certain to be used at every index.
        self._bounded: list[int] = [] if plan.is_conditional else indexed

    def new_result(self) -> Region:
        return self._transfers.allocate(self._shape, self._element, False, True)

    def check_result(self, out: object) -> None:
        region = _region_of(out)
        if region is None or region.storage.engine is not self._transfers.engine:
            raise self._error(f"takes a Buffer of its own context as out, not {describe(out)}")
        if region.dtype != self._element or region.nbytes != self.dtype.itemsize:
            raise self._error(f"gives one {self.dtype}, but out is {out!r}")

    def run(
        self, args: Any, out: object, global_size: object, stream: Stream, wait_for: list[Command]
    ) -> None:
        if len(args) != len(self.params):
            names = ", ".join([param.name for param in self.params])
            raise self._error(f"takes {len(self.params)} arguments ({names}), not {len(args)}")
        size = self._size(args, global_size)
        recorded = self._dispatcher.recording(stream) is not None
        values: list[Any] = [*args, out]
        steps: list[Operation] = []
        after = self._pack(values, steps)
        result = values.pop()
        group = self._group
        if size <= self._stretch:
            steps.append(self._first_pass.prepare((*values, None, result, size), group, None, None, recorded))
        else:
            groups = min((size - 1) // self._stretch + 1, self._most_groups)
            partials = _Temporary(
                self._transfers.allocate((groups * self._partial_size,), _BYTE, False, True)
            )
            first, second = (*values, partials, None, size), (*values, partials, result, groups)
            steps.append(self._first_pass.prepare(first, groups * group, None, None, recorded))
            steps.append(self._second_pass.prepare(second, group, None, None, recorded))
        steps += after
        self._dispatcher.run(steps[0] if len(steps) == 1 else sequence(self._label, steps), stream, wait_for)

    def _pack(self, values: list[Any], before: list[Operation]) -> list[Operation]:
        """Put copies in place of views with strides, which no kernel takes. Return what copies them back."""
        transfers = self._transfers
        copies: dict[Region, _Temporary] = {}
        after: list[Operation] = []
        for index, value in enumerate(values):
            region = _region_of(value)
            if region is None or region.pattern is None or region.storage.engine is not transfers.engine:
                continue
            is_result = index == len(self.params)
            if not is_result and index not in self._pointers:
                continue
            if region not in copies:
                region.storage.check()
                copies[region] = _Temporary(transfers.temporary(region))
                if not is_result:
                    before.append(transfers.device_copy(copies[region]._region, region))
            values[index] = copies[region]
            if is_result or self.params[index].access != "r":
                after.append(transfers.device_copy(region, copies[region]._region))
        return after

    def _size(self, args: Any, asked: object) -> int:
        if asked is not None:
            sizes = as_integers(asked, f"{self._label}: global_size")
            if len(sizes) != 1 or sizes[0] >= arguments.SIZE_LIMIT // 2:
                raise self._error(f"takes one number under 2**62 as its global_size, not {asked}")
            size = sizes[0]
        elif self._sized_by < 0 or args[self._sized_by] is None:
            raise self._error("has no buffer to take its size from, and needs a global_size")
        else:
            size = self._length(args, self._sized_by)
        for index in self._bounded:
            length = self._length(args, index)
            if length < size and self._have_their_types(args):  # else the launch has more to say
                name = self.params[index].name
                raise self._error(f"maps {size} indices, but {name!r} has only {length} elements")
        return size

    def _length(self, args: Any, index: int) -> int:
        region = _region_of(args[index])
        return 0 if region is None else region.nbytes // self._element_sizes[index]

    def _have_their_types(self, args: Any) -> bool:
        for index in self._pointers:
            region, param = _region_of(args[index]), self.params[index]
            if args[index] is not None and (
                region is None or not arguments.pointer_accepts(param, region.dtype)
            ):
                return False
        return True

    def _launcher(self, own: list[Param]) -> Launcher:
        forms, name = self._forms, self._forms.code.name
        sizing = Sizing(
            name, self._transfers.engine.info, forms.code.required_local_size, forms.max_local_size
        )
        launcher = ImageLauncher if takes_images(self.params) else Launcher
        return launcher(self._transfers, self._dispatcher, forms, (*self.params, *own), name, sizing)

    def _error(self, text: str) -> ArgumentError:
        return ArgumentError(f"{self._label} {text}")
