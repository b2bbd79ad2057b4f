"""Writes a version of `Launcher.prepare` for one kernel and one kind of arguments, with no loop.

A loop over the parameters is a third of the time of a short launch. The function made here accepts only
arguments like those that `prepare` has just accepted, and passes any other call on to that. For a kernel
`(const uint *a, uint *b, uint n)` on whole buffers, its tests and values are:

    a0, a1, a2, = args
    r0, r1 = a0._region, a1._region
    if r0.dtype is d0 and r0.storage.writable_in is engine and r0.span[5] and ... and type(a2) is t2:
        values = [r0.storage.block.handle, r1.storage.block.handle, p2(a2)]
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, Final

from .._engine import Operation
from .launch import Launch
from .sizing import Sizing

_TEMPLATE: Final = """
def prepare(args, global_size, local_size, global_offset, recorded):
    global usual
    try:
        {names} = args
        {regions}
        if {tests} and not recorded:
            size, group, lengths, grid = usual
            if global_size is not size or local_size is not group or global_offset is not None {resized}:
                last, grid = grid, grid_of(args, global_size, local_size, global_offset)
                if grid is last:  # so these sizes are of a kind that can't change
                    usual = global_size, local_size, ({lengths}), grid
                elif grid.is_empty or grid.offset or grid.later:
                    grid = None
                else:
                    usual = unseen, None, None, grid
            if grid is not None:
                launch = new(Launch)
                launch.label = label
                if {has_views}:
                    launch.launch = forms.made[shifted].launch
                    launch.values = [{values} {shifts}]
                else:
                    launch.launch = forms.made[0].launch
                    launch.values = [{values}]
                launch.size = grid.size
                launch.group = grid.group
                launch.offset = None
                launch.only_reads = only_reads = ({only_reads})
                launch.writes = writes = ({writes})
                launch.reads = {reads}
                launch.regions = args
                return launch
    except (AttributeError, ValueError, OverflowError, error):
        pass
    return otherwise(args, global_size, local_size, global_offset, recorded)
"""

_CONSTANTS: Final = {
    "Launch": Launch,
    "new": object.__new__,
    "long": struct.Struct("=q").pack,
    "error": struct.error,
    "unseen": Launch,
    "usual": (Launch, None, None, None),
}


def unroll(
    slots: Sequence[Any], args: Sequence[Any], sizing: Sizing, shifts_views: bool, **names: Any
) -> Callable[..., Operation] | None:
    """Return the function, or None if some argument is not a plain buffer, a number or None.

    With `shifts_views` the kernel adds the offsets of views, and otherwise the plugin does. `names` has the
    rest of what the template uses: engine, forms, shifted, argument, label and otherwise.
    """
    names |= {**_CONSTANTS, "grid_of": sizing.grid}
    parts: dict[str, list[str]] = {
        key: [] for key in ("tests", "values", "shifts", "reads", "only_reads", "writes", "views", "lengths")
    }
    regions = []
    are_whole = all(arg._region.span[5] for arg in args if hasattr(arg, "_region"))
    for i, (slot, arg) in enumerate(zip(slots, args, strict=True)):
        if slot.packer is not None and slot.packer.pack(arg) is not None:
            names[f"t{i}"], names[f"p{i}"] = type(arg), slot.packer.pack_usual
            parts["tests"].append(f"type(a{i}) is t{i}")
            parts["values"].append(f"p{i}(a{i}), ")
        elif not slot.is_pointer:
            return None
        elif arg is None:
            parts["tests"].append(f"a{i} is None")
            parts["values"].append("None, ")
            parts["shifts"].append("long(0), ")
        elif arg._region.dtype is not slot.dtype or arg._region.storage.writable_in is None:
            return None
        else:
            names[f"d{i}"] = slot.dtype
            regions.append(f"r{i} = a{i}._region")
            parts["tests"].append(f"r{i}.dtype is d{i} and r{i}.storage.writable_in is engine")
            is_aligned = f"r{i}.pattern is None and r{i}.nbytes and not r{i}.start % {slot.alignment}"
            parts["tests"].append(f"r{i}.span[5]" if are_whole else is_aligned)
            parts["views"] += [f"r{i}.start"] * (shifts_views and not are_whole)
            takes_block = are_whole or shifts_views
            parts["values"].append(f"r{i}.storage.block.handle, " if takes_block else f"argument(r{i}), ")
            parts["shifts"].append(f"long(r{i}.start), ")
            parts["reads"] += [f"r{i}.span, "] * slot.reads
            parts["writes" if slot.writes else "only_reads"].append(f"r{i}.span, ")
            parts["lengths"] += [f"r{i}.nbytes, "] * (i in sizing.positions)
    texts = {key: "".join(part) for key, part in parts.items()}
    # Most kernels can do without a third tuple.
    same = [key for key in ("only_reads", "writes") if texts[key] == texts["reads"]]
    texts["reads"] = same[0] if same else f"({texts['reads']})"
    source = _TEMPLATE.format(
        names="".join(f"a{i}, " for i in range(len(args))) or "()",
        regions="; ".join(regions) or "pass",
        tests=" and ".join(parts["tests"]) or "True",
        resized=texts["lengths"] and f"or ({texts['lengths']}) != lengths",
        has_views=" or ".join(parts["views"]) or "False",
        values=texts["values"] + "*grid.bounds, " * sizing.has_bounds,
        **{key: texts[key] for key in ("shifts", "reads", "only_reads", "writes", "lengths")},
    )
    exec(_compiled(source), names)
    prepare: Callable[..., Operation] = names["prepare"]
    return prepare


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<xbackend launch>", "exec")
