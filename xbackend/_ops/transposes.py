"""The kernels for copies whose two sides run along different axes, as a view and its transpose do.

Element by element, such a copy would use a few bytes of each cache line that it touches on one side. These
kernels read a tile along the source's fastest axis, its rows, and write it along the target's, its columns.
"""

from __future__ import annotations

import math
from typing import Final, NamedTuple

from .strided_source import NAME, UNITS

_MOST_ELEMENTS_IN_A_GROUP: Final = 4096
_VECTOR: Final = 16


class Tile(NamedTuple):
    """What one work-group copies. Each distinct tile is a kernel to compile."""

    unit: int
    """The size in bytes of the type that is moved."""
    depth: int
    """The number of units in an element."""
    height: int
    width: int
    adjacent: bool
    """Whether the source's rows and the target's columns are both without gaps."""
    rank: int
    """The number of further axes, along which the tiles repeat."""
    group: int
    """The number of work-items. A lone one, as on a CPU, keeps the tile in private memory."""
    inner: tuple[int, int] = (0, 0)
    """For a lone work-item: how many short axes lie whole in the tile's height, and how many in its width."""

    def source(self) -> str:
        """Return the kernel. Each axis has a length and a stride on either side, counted in units."""
        unit, further = UNITS[self.unit], range(self.rank)
        params = "".join(f", long n{k}, long t{k}, long s{k}" for k in range(self.rank + sum(self.inner)))
        moves = "".join(f"t += left % n{k} * t{k}; s += left % n{k} * s{k}; left /= n{k}; " for k in further)
        alone = self.group == 1
        # The padding spreads a column over the banks of local memory, or over the sets of a CPU's cache.
        padding = _VECTOR if alone and self.width > _VECTOR else max(4 // self.unit, 1)
        rows, columns = ("".join(f" / n{k}" for k in self._inner_axes(side)) for side in (0, 1))
        return f"""
#define HEIGHT ({self.height}{rows})
#define WIDTH ({self.width}{columns})
#define DEPTH {self.depth}
kernel {"__attribute__((vec_type_hint(uint16)))" if alone else ""} void {NAME}(
        global {unit} *target, global const {unit} *source, long t, long s, long first,
        long rows, long t_row, long s_row, long columns, long t_column, long s_column{params}) {{
    {"private" if alone else "local"} {unit} tile[{self.height}][{self.width} * DEPTH + {padding}];
    const long across = (columns + WIDTH - 1) / WIDTH, down = (rows + HEIGHT - 1) / HEIGHT;
    long left = first + get_group_id(0);
    const long row = left % down * HEIGHT;
    left /= down;
    const long column = left % across * WIDTH;
    left /= across;
    {moves}
    target += t + row * t_row + column * t_column;
    source += s + row * s_row + column * s_column;
    int height = min(rows - row, (long)HEIGHT), width = min(columns - column, (long)WIDTH);
    {self._alone() if alone else self._together()}
}}
"""

    def _together(self) -> str:
        def loops(lines: int, length: int, inside: str, move: str) -> str:
            across = min(self.group, length)
            return f"""
    #pragma unroll
    for (int j = 0; j < {lines}; j += {self.group // across})
        for (int i = 0; i < {length} * DEPTH; i += {across}) {{
            const uint y = j + (uint)get_local_id(0) / {across}, x = i + (uint)get_local_id(0) % {across};
            if ({inside}) {move};
        }}"""

        along = "x" if self.adjacent else "(x / DEPTH * {} + x % DEPTH)"
        read = f"tile[y][x] = source[y * s_row + {along.format('s_column')}]"
        write = f"target[y * t_column + {along.format('t_row')}] = tile[x / DEPTH][y * DEPTH + x % DEPTH]"
        reads = loops(self.height, self.width, "y < height && x < width * DEPTH", read)
        writes = loops(self.width, self.height, "y < width && x < height * DEPTH", write)
        return f"{reads}\n    barrier(CLK_LOCAL_MEM_FENCE);{writes}"

    def _alone(self) -> str:
        is_wide = self.depth == 1 and min(self.height, self.width) >= _VECTOR
        move = "target[T_COLUMN(x) + T_ROW(y)] = source[S_ROW(y) + S_COLUMN(x)];"
        read = """for (int x = 0; x < width; x++)
        UNITS tile[y][x * DEPTH + i] = source[S_ROW(y) + S_COLUMN(x) + i];"""
        if self.adjacent:
            read = "for (int x = 0; x < width * DEPTH; x++) tile[y][x] = source[S_ROW(y) + x];"
        return f"""
#define UNITS _Pragma("unroll") for (int i = 0; i < DEPTH; i++)
    {self._offsets(0)}
    {self._offsets(1)}
    if (DEPTH == 1 && min(height, width) < {_VECTOR}) {{ // so few lines stay in the cache without a tile
        if (width < height)
            for (int x = 0; x < width; x++)
                for (int y = 0; y < height; y++) {move}
        else
            for (int y = 0; y < height; y++)
                for (int x = 0; x < width; x++) {move}
        return;
    }}
    for (int y = 0; y < height; y++) {read}
    int done_rows = 0, done_columns = 0;
    {self._squares() if is_wide and self.adjacent and self.unit <= 8 else ""}
    for (int x = 0; x < width; x++)
        for (int y = x < done_columns ? done_rows : 0; y < height; y++)
            UNITS target[T_COLUMN(x) + T_ROW(y) + i] = tile[y][x * DEPTH + i];"""

    def _squares(self) -> str:
        """Transpose squares of 16 by 16 in registers, by four rounds of shuffles."""
        vector = f"{UNITS[self.unit]}{_VECTOR}"
        # The second way undoes the first, and four rounds of either transpose. Each size has its faster one.
        shuffle = (
            f"b[i] = ({vector})(a[2 * i].even, a[2 * i + 1].even), "
            f"b[i + 8] = ({vector})(a[2 * i].odd, a[2 * i + 1].odd);"
            if self.unit == 4
            else "b[2 * i].even = a[i].lo, b[2 * i].odd = a[i + 8].lo, "
            "b[2 * i + 1].even = a[i].hi, b[2 * i + 1].odd = a[i + 8].hi;"
        )
        store, flush = "vstore16(a[i], 0, target + T_COLUMN(x + i) + y);", ""
        if self.unit == 1:  # a vector is a small part of a cache line, so whole columns are written at once
            store = "lines[i][y / 16] = a[i];"
            flush = """for (int i = 0; i < 16; i++)
            for (int y = 0; y < done_rows / 16; y++) vstore16(lines[i][y], y, target + T_COLUMN(x + i));"""
        return f"""
    done_rows = height / 16 * 16, done_columns = width / 16 * 16;
    for (int x = 0; x < done_columns; x += 16) {{
        {f"{vector} lines[16][{self.height // 16 + 1}];" if flush else ""}
        for (int y = 0; y < done_rows; y += 16) {{
            {vector} a[16], b[16];
            #pragma unroll
            for (int i = 0; i < 16; i++) a[i] = vload16(0, &tile[y + i][x]);
            #pragma unroll
            for (int pass = 0; pass < 4; pass++) {{
                #pragma unroll
                for (int i = 0; i < 8; i++) {shuffle}
                #pragma unroll
                for (int i = 0; i < 16; i++) a[i] = b[i];
            }}
            #pragma unroll
            for (int i = 0; i < 16; i++) {store}
        }}
        {flush}
    }}"""

    def _inner_axes(self, side: int) -> range:
        first = self.rank + side * self.inner[0]
        return range(first, first + self.inner[side])

    def _offsets(self, side: int) -> str:
        """Define `T_ROW(k)` and `S_ROW(k)`, where a row starts on either side, or the same for a column.

        If the tile's side spans several axes they are tables, and its length becomes that of all the axes.
        """
        line, length, most = [("row", "height", self.height), ("column", "width", self.width)][side]
        t, s, code = f"(k) * t_{line}", f"(k) * s_{line}", ""
        if self.inner[side]:
            t, s = f"t_{line}s[k]", f"s_{line}s[k]"
            axes = [(f"n{k}", f"t{k}", f"s{k}") for k in self._inner_axes(side)]
            repeats = "".join(
                f"for (int k = done; k < done * {n}; k++) ts[k] = ts[k - done] + {t_step}, "
                f"ss[k] = ss[k - done] + {s_step};\n        done *= {n};\n        "
                for n, t_step, s_step in [*axes, (length, f"t_{line}", f"s_{line}")]
            )
            code = f"""long t_{line}s[{most}], s_{line}s[{most}];
    {{
        long *ts = t_{line}s, *ss = s_{line}s, done = 1;
        ts[0] = ss[0] = 0;
        {repeats}{length} = done;
    }}
"""
        if self.adjacent:
            t, s = (t, "(k) * DEPTH") if side else ("(k) * DEPTH", s)
        return f"{code}#define T_{line.upper()}(k) ({t})\n#define S_{line.upper()}(k) ({s})"


def tile_shape(rows: int, columns: int, most_elements: int, group: int) -> tuple[int, int]:
    """Return a tile's height and width: about square, unless an axis is short. Both are powers of two."""
    most_elements = min(most_elements, _MOST_ELEMENTS_IN_A_GROUP if group > 1 else 1 << 16)
    area = 1 << (most_elements.bit_length() - 1)
    side = 1 << (math.isqrt(area).bit_length() - 1)
    if group > 1 and max(rows, columns) <= side // 2:  # most of a large tile's work-items would be idle
        return side // 2, side // 2
    short = min(next((each for each in (4, 16) if min(rows, columns) <= each), side), side)
    return (short, area // short) if rows < columns and short < side else (area // short, short)
