"""Writes the kernels that copy to, and fill, strided views."""

from __future__ import annotations

from typing import NamedTuple

NAME = "strided"

UNITS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong", 16: "uint4"}


class Variant(NamedTuple):
    """A form of the kernel in which each work-item moves one unit of each of its rows."""

    unit: int
    """The bytes that a work-item moves."""
    rank: int
    """The axes that the second dimension of the launch covers."""
    adjacent: bool
    """Whether neighbours along the first dimension are neighbours in memory."""
    fills: bool
    """Whether the source is a value, and not memory."""

    def source(self) -> str:
        """Return the kernel. Each axis has a length and a stride on either side, counted in units."""
        unit, rank = UNITS[self.unit], self.rank
        params = "".join(f", long n{k}, long t{k}, long s{k}" for k in range(rank))
        digits = [f"(left % n{k})" if k < rank - 1 else "left" for k in range(rank)]
        moves = "".join(f"t += {d} * t{k}; s += {d} * s{k}; left /= n{k}; " for k, d in enumerate(digits))
        loop = "for (long row = get_global_id(1); row < rows; row += get_global_size(1))" if rank else ""
        t_index, s_index = ("t + i", "s + i") if self.adjacent else ("t + i * t_step", "s + i * s_step")
        # The hint stops Intel's CPU compiler from making gathers and scatters, which take four times as long.
        hint = "" if self.adjacent else "__attribute__((vec_type_hint(uint4)))"
        return f"""
kernel {hint} void {NAME}(
        global {unit} *target, {unit if self.fills else f"global const {unit} *"} source,
        long t_first, long s_first, long rows, long length, long t_step, long s_step{params}) {{
    const long i = get_global_id(0);
    if (i < length) {loop} {{
        long t = t_first, s = s_first{", left = row" if rank else ""};
        {moves}
        target[{t_index}] = {"source" if self.fills else f"source[{s_index}]"};
    }}
}}
"""
