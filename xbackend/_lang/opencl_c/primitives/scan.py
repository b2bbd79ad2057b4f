"""Writes the kernel for `Context.scan`.

The first launch only folds each group's stretch. In the second, each group starts from the fold of the
stretches before its own, and stores. A group goes through its stretch one tile at a time. It loads a tile
with neighbouring work-items at neighbouring indices, each work-item then scans one run of the tile, and the
runs are joined in order. On a CPU a group is one work-item, which needs none of that.
"""

from __future__ import annotations

from collections.abc import Mapping

from ...._base.errors import ArgumentError
from ...._base.subscripts import LIMITED, Subscript, may_race
from ...._devices.listing import Device
from .fold import Fold, Layout, Plan, Request
from .writer import Parsed, Texts

_ON_A_CPU = Layout(group=1, batch=256, stretch=1 << 16, most_groups=256)
_ON_A_GPU = Layout(group=128, batch=15, stretch=1 << 14, most_groups=4096)

_PLAIN = """
typedef xb_type xb_part;
xb_part xb_part_of(xb_type xb_value, xb_int xb_starts) { return xb_value; }
xb_type xb_value_of(xb_part xb_p) { return xb_p; }
xb_int xb_ends_in_start(xb_part xb_p) { return 0; }
$inline xb_part xb_join($params xb_part xb_p, xb_part xb_q) { return xb_reduce($arguments xb_p, xb_q); }
$inline xb_part xb_term($params xb_long xb_at) { return xb_map($arguments xb_at); }
"""
# Bit 0 of `xb_starts` says that a segment starts within the part, and bit 1 that it does at the last index.
_SEGMENTED = """
typedef struct { xb_type xb_value; xb_int xb_starts; } xb_part;
xb_part xb_part_of(xb_type xb_value, xb_int xb_starts) { xb_part xb_p = {xb_value, xb_starts}; return xb_p; }
xb_type xb_value_of(xb_part xb_p) { return xb_p.xb_value; }
xb_int xb_ends_in_start(xb_part xb_p) { return xb_p.xb_starts & 2; }
$inline xb_part xb_join($params xb_part xb_p, xb_part xb_q) {
    xb_type xb_left = xb_q.xb_starts ? xb_neutral($arguments 0) : xb_p.xb_value;
    return xb_part_of(xb_reduce($arguments xb_left, xb_q.xb_value), (xb_p.xb_starts & 1) | xb_q.xb_starts);
}
$inline xb_part xb_term($params xb_long xb_at) {
    return xb_part_of(xb_map($arguments xb_at), xb_at && xb_segment($arguments xb_at) ? 3 : 0);
}
"""
# It leaves in `xb_sums` the scan of each work-item's `xb_own`.
_ACROSS_THE_GROUP = """
        xb_sums[xb_item] = xb_own;
        xb_barrier();
        for (xb_int xb_reach = 1; xb_reach < $group; xb_reach *= 2) {
            if (xb_item >= xb_reach) xb_own = xb_join($old xb_sums[xb_item - xb_reach], xb_own);
            xb_barrier();
            xb_sums[xb_item] = xb_own;
            xb_barrier();
        }
"""
# `xb_start` folds earlier stretches and `xb_carry` the earlier tiles of this one. Apart, they round less.
_BODY = """
    __global xb_part *xb_earlier = (__global xb_part *)xb_partials;
    xb_part xb_none = xb_part_of(xb_neutral($old 0), 0), xb_carry = xb_none, xb_own = xb_none;
    xb_part xb_start, xb_last;
    if (xb_partials && xb_out) {
        xb_long xb_share = (xb_group + $group - 1) / $group;
        xb_long xb_stop = xb_least((xb_item + 1) * xb_share, xb_group);
        for (xb_long xb_at = xb_item * xb_share; xb_at < xb_stop; xb_at++)
            xb_own = xb_join($old xb_own, xb_earlier[xb_at]);
    }
    $tiles
    if (!xb_item) {
        if (!xb_out) xb_earlier[xb_group] = xb_carry;
        else if (xb_end == xb_size) xb_save(xb_value_of(xb_last), xb_out);
    }
"""
_ALONE = """
    xb_start = xb_last = xb_own;
    for (xb_long xb_base = xb_first; xb_base < xb_end; xb_base += $tile) {
        xb_long xb_stop = xb_least(xb_base + $tile, xb_end);
        xb_own = xb_none;
        if (xb_out) {
            xb_part xb_so_far = xb_join($old xb_start, xb_carry);
            for (xb_long xb_at = xb_base; xb_at < xb_stop; xb_at++) {
                xb_own = xb_join($old xb_own, xb_term($old xb_at));
                xb_part xb_before = xb_ends_in_start(xb_own) ? xb_none : xb_last;
                xb_last = xb_join($old xb_so_far, xb_own);
                xb_store($arguments xb_at, xb_value_of(xb_last), xb_value_of(xb_before));
            }
        } else {
            for (xb_long xb_at = xb_base; xb_at < xb_stop; xb_at++)
                xb_own = xb_join($old xb_own, xb_term($old xb_at));
        }
        xb_carry = xb_join($old xb_carry, xb_own);
    }
"""
# A tile's terms start at `xb_tile[1]`, after the last item of the tile before.
_TOGETHER = """
    __local xb_part xb_tile[$tile + 1], xb_sums[$group];
    __local xb_part *xb_run = xb_tile + 1 + xb_item * $batch;
    $across_the_group
    xb_start = xb_last = xb_sums[$group - 1];
    for (xb_long xb_base = xb_first; xb_base < xb_end; xb_base += $tile) {
        xb_int xb_count = xb_least(xb_end - xb_base, $tile);
        if (xb_count == $tile) {
            #pragma unroll
            for (xb_int xb_k = 0; xb_k < $batch; xb_k++)
                xb_tile[1 + xb_item + xb_k * $group] = xb_term($old xb_base + xb_item + xb_k * $group);
        } else {
            for (xb_int xb_at = xb_item; xb_at < $tile; xb_at += $group)
                xb_tile[1 + xb_at] = xb_at < xb_count ? xb_term($old xb_base + xb_at) : xb_none;
        }
        xb_barrier();
        xb_own = xb_run[0];
        if (xb_out) {
            for (xb_int xb_k = 1; xb_k < $batch; xb_k++)
                xb_run[xb_k] = xb_own = xb_join($old xb_own, xb_run[xb_k]);
        } else {
            for (xb_int xb_k = 1; xb_k < $batch; xb_k++) xb_own = xb_join($old xb_own, xb_run[xb_k]);
        }
        $across_the_group
        if (xb_out) {
            xb_own = xb_item ? xb_join($old xb_carry, xb_sums[xb_item - 1]) : xb_carry;
            xb_own = xb_join($old xb_start, xb_own);
            for (xb_int xb_k = 0; xb_k < $batch; xb_k++) xb_run[xb_k] = xb_join($old xb_own, xb_run[xb_k]);
            if (!xb_item) xb_tile[0] = xb_last;
        }
        xb_barrier();
        if (xb_out) {
            for (xb_int xb_at = xb_item; xb_at < xb_count; xb_at += $group) {
                xb_part xb_now = xb_tile[1 + xb_at];
                xb_part xb_before = xb_ends_in_start(xb_now) ? xb_none : xb_tile[xb_at];
                xb_store($arguments xb_base + xb_at, xb_value_of(xb_now), xb_value_of(xb_before));
            }
            xb_last = xb_tile[xb_count];
        }
        xb_carry = xb_join($old xb_carry, xb_sums[$group - 1]);
        xb_barrier();
    }
"""


def plan(texts: Texts, request: Request, device: Device) -> Plan:
    fold = Fold(texts, request)
    writer, size = fold.writer, fold.accumulator.size
    if request.segment is not None:
        size += max(size & -size, 4) + -size % 4  # at most, with the flags and the padding
    layout = _layout(device, size).with_short_loops(device.max_loop_iterations)

    def parse(copied: tuple[int, ...]) -> Parsed:
        old = writer.arguments({at: writer.own(f"xb_old{at}") for at in copied})
        values = {
            "group": layout.group,
            "batch": layout.batch,
            "tile": layout.group * layout.batch,
            "inline": writer.attribute("always_inline"),
            "params": writer.params,
            "arguments": writer.arguments(),
            "old": old,
        }
        helpers = writer.own(_PLAIN if request.segment is None else _SEGMENTED, **values)
        values["across_the_group"] = writer.own(_ACROSS_THE_GROUP, **values)
        body = writer.own(
            _BODY, tiles=writer.own(_ALONE if layout.group == 1 else _TOGETHER, **values), **values
        )
        more = "".join(writer.own(f"__global xb_void *xb_old{at}, ") for at in copied)
        return fold.parse(layout, helpers, more, body)

    code = (parsed := parse(())).kernel(writer.kernel)
    use, parts = fold.read(parsed)
    if copied := _copied(texts.label, writer.names, parts):
        code = parse(copied).kernel(writer.kernel)
    return Plan(code, layout, fold.accumulator.dtype, size, use, is_scan=True, copied=copied)


def _layout(device: Device, size: int) -> Layout:
    if device.kind == "cpu":
        return _ON_A_CPU
    room = device.local_memory * 3 // 4 // size
    layout = _ON_A_GPU.within(device.max_local_size, room // 2)
    batch = max(1, min(layout.batch, layout.batch * 8 // size, room // layout.group - 1))
    # An odd batch starts the runs of neighbouring work-items in different banks of local memory.
    return layout._replace(batch=batch - 1 | 1)


def _copied(label: str, names: list[str], parts: Mapping[str, tuple[Subscript, ...]]) -> tuple[int, ...]:
    """The buffers of which all parts but `store` must read a copy. Raise where no copy would help."""
    stored = parts["store"]
    others = [(part, each) for part, found in parts.items() if part != "store" for each in found]
    for part, each in others:
        if each.written:
            raise ArgumentError(
                f"{label} may evaluate its {part} twice, so that can't write to {names[each.position]!r}; "
                "write in store"
            )
    copied = []
    for position, name in enumerate(names):
        writes = [each for each in stored if each.position == position and each.written]
        reads = [each for each in stored if each.position == position and each.read and each.is_linear]
        moving = [
            each for each in writes if each.step and not (each.is_linear and each.guard.kind == LIMITED)
        ]
        if may_race([each for each in reads if each.step], moving):
            raise ArgumentError(
                f"{label}: store reads {name!r} where another index may have written it already; read from "
                "a second, const parameter, and pass the same buffer for both"
            )
        if may_race([each for _, each in others if each.position == position], writes):
            copied.append(position)
    return tuple(copied)
