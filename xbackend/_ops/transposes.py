"""The kernel for copies whose two sides run along different axes, as a view and its transpose do.

Element by element, such a copy would use a few bytes of each cache line that it touches on one side. This
kernel reads a tile along the source's fastest axis, its rows, and writes it along the target's, its columns.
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

    def source(self) -> str:
        """Return the kernel. Each axis has a length and a stride on either side, counted in units."""
        unit, further = UNITS[self.unit], range(self.rank)
        params = "".join(f", long n{k}, long t{k}, long s{k}" for k in further)
        moves = "".join(f"t += left % n{k} * t{k}; s += left % n{k} * s{k}; left /= n{k}; " for k in further)
        alone = self.group == 1
        # The padding spreads a column over the banks of local memory, or over the sets of a CPU's cache.
        padding = _VECTOR if alone and self.width > _VECTOR else max(4 // self.unit, 1)
        return f"""
#define HEIGHT {self.height}
#define WIDTH {self.width}
#define DEPTH {self.depth}
#define ALONG(x, stride) {"(x)" if self.adjacent else "((x) / DEPTH * (stride) + (x) % DEPTH)"}
#define READ tile[y][x] = source[y * s_row + ALONG(x, s_column)]
#define WRITE target[y * t_column + ALONG(x, t_row)] = tile[x / DEPTH][y * DEPTH + x % DEPTH]
kernel {"__attribute__((vec_type_hint(uint16)))" if alone else ""} void {NAME}(
        global {unit} *target, global const {unit} *source, long t, long s, long first,
        long rows, long t_row, long s_row, long columns, long t_column, long s_column{params}) {{
    {"private" if alone else "local"} {unit} tile[HEIGHT][WIDTH * DEPTH + {padding}];
    const long across = (columns + WIDTH - 1) / WIDTH, down = (rows + HEIGHT - 1) / HEIGHT;
    long left = first + get_group_id(0);
    const long row = left % down * HEIGHT;
    left /= down;
    const long column = left % across * WIDTH;
    left /= across;
    {moves}
    target += t + row * t_row + column * t_column;
    source += s + row * s_row + column * s_column;
    const int height = min(rows - row, (long)HEIGHT), width = min(columns - column, (long)WIDTH);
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

        reads = loops(self.height, self.width, "y < height && x < width * DEPTH", "READ")
        writes = loops(self.width, self.height, "y < width && x < height * DEPTH", "WRITE")
        return f"{reads}\n    barrier(CLK_LOCAL_MEM_FENCE);{writes}"

    def _alone(self) -> str:
        is_wide = self.depth == 1 and min(self.height, self.width) >= _VECTOR
        squares = _SQUARES.replace("VECTOR", f"{UNITS[self.unit]}{_VECTOR}")
        t_row, s_column = ("DEPTH", "DEPTH") if self.adjacent else ("t_row", "s_column")
        move = f"target[y * t_column + x * {t_row}] = source[x * s_row + y * {s_column}];"
        return f"""
    if (DEPTH == 1 && min(height, width) < {_VECTOR}) {{ // so few lines stay in the cache without a tile
        if (width < height)
            for (int y = 0; y < width; y++)
                for (int x = 0; x < height; x++) {move}
        else
            for (int x = 0; x < height; x++)
                for (int y = 0; y < width; y++) {move}
        return;
    }}
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width * DEPTH; x++) READ;
    int done_rows = 0, done_columns = 0;
    {squares if is_wide and self.adjacent and self.unit <= 8 else ""}
    for (int y = 0; y < width; y++)
        for (int x = y < done_columns ? done_rows : 0; x < height; x++)
            #pragma unroll
            for (int i = 0; i < DEPTH; i++)
                target[y * t_column + x * {t_row} + i] = tile[x][y * DEPTH + i];"""


# Four rounds of separating even and odd lanes transpose a square of 16 by 16 in registers.
_SQUARES: Final = """
    done_rows = height / 16 * 16, done_columns = width / 16 * 16;
    for (int y = 0; y < done_columns; y += 16)
        for (int x = 0; x < done_rows; x += 16) {
            VECTOR a[16], b[16];
            #pragma unroll
            for (int i = 0; i < 16; i++) a[i] = vload16(0, &tile[x + i][y]);
            #pragma unroll
            for (int pass = 0; pass < 4; pass++) {
                #pragma unroll
                for (int i = 0; i < 8; i++) {
                    b[i] = (VECTOR)(a[2 * i].even, a[2 * i + 1].even);
                    b[i + 8] = (VECTOR)(a[2 * i].odd, a[2 * i + 1].odd);
                }
                #pragma unroll
                for (int i = 0; i < 16; i++) a[i] = b[i];
            }
            #pragma unroll
            for (int i = 0; i < 16; i++) vstore16(a[i], 0, target + (y + i) * t_column + x);
        }"""


def tile_shape(rows: int, columns: int, most_elements: int, group: int) -> tuple[int, int]:
    """Return a tile's height and width: about square, unless an axis is short. Both are powers of two."""
    most_elements = min(most_elements, _MOST_ELEMENTS_IN_A_GROUP if group > 1 else 1 << 16)
    area = 1 << (most_elements.bit_length() - 1)
    side = 1 << (math.isqrt(area).bit_length() - 1)
    if group > 1 and max(rows, columns) <= side // 2:  # most of a large tile's work-items would be idle
        return side // 2, side // 2
    short = min(next((each for each in (4, 16) if min(rows, columns) <= each), side), side)
    return (short, area // short) if rows < columns and short < side else (area // short, short)
