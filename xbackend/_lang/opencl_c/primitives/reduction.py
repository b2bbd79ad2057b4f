"""Writes the kernel for `Context.reduction`. Its second launch is one group, which folds the partial results.

A work-item folds blocks of a few terms, and then pairs of blocks, pairs of pairs and so on. So the rounding
error of a sum grows with the logarithm of its length, as in numpy.

A struct's neutral is folded with nothing, since it is often a mere marker, such as the index -1 of an argmax.
"""

from __future__ import annotations

from ...._devices.listing import Device
from .fold import Fold, Layout, Plan, Request
from .writer import Texts

_ON_A_CPU = Layout(group=1, batch=16, stretch=1 << 15, most_groups=1024)
_ON_A_GPU = Layout(group=256, batch=4, stretch=1 << 14, most_groups=4096)
_ROUNDS = 16  # of a block: the terms that are folded one after another
_LEVELS = 12  # of pairs, at most

_BODY = """
    __local xb_type xb_tree[$group];
    xb_type xb_none = xb_neutral($arguments 0), xb_sum = xb_none, xb_pairs[$levels + 1];
    xb_long xb_blocks = 0;
    if (xb_partials && xb_out) { $of_partials }
    else { $of_terms }
    for (xb_int xb_level = 0; xb_level < $levels && xb_blocks >> xb_level; xb_level++)
        if (xb_blocks >> xb_level & 1) xb_sum = xb_reduce($arguments xb_pairs[xb_level], xb_sum);
    if (xb_blocks >> $levels) xb_sum = xb_reduce($arguments xb_pairs[$levels], xb_sum);

    xb_tree[xb_item] = xb_sum;
    for (xb_int xb_half = $group / 2; xb_half; xb_half /= 2) {
        xb_barrier();
        if (xb_item < xb_half && xb_first + xb_item + xb_half < xb_end)
            xb_tree[xb_item] = xb_reduce($arguments xb_tree[xb_item], xb_tree[xb_item + xb_half]);
    }
    if (!xb_item) {
        if (xb_out) xb_save(xb_tree[0], xb_out);
        else ((__global xb_type *)xb_partials)[xb_group] = xb_tree[0];
    }
"""
# It is written out for each pair of a batch, since some compilers get a loop of these wrong for structs.
_JOIN = "xb_own[$left] = xb_reduce($arguments xb_own[$left], xb_own[$right]);"
# `xb_pairs` is a binary counter: it has a sum of 2^k blocks where bit k of `xb_blocks` is set.
_SWEEP = """
    for (xb_long xb_at = xb_first + xb_item; xb_at < xb_end; xb_blocks++) {
        xb_long xb_stop = xb_least(xb_at + $block, xb_end);
        xb_int xb_fresh = $is_struct;
        xb_type xb_own[$batch];
        #pragma unroll
        for (xb_int xb_k = 0; xb_k < $batch; xb_k++) xb_own[xb_k] = xb_none;
        for (; xb_at + ($batch - 1) * $group < xb_stop; xb_at += $batch * $group, xb_fresh = 0) {
            #pragma unroll
            for (xb_int xb_k = 0; xb_k < $batch; xb_k++) {
                xb_type xb_term = $open xb_at + xb_k * $group $close;
                xb_own[xb_k] = xb_fresh ? xb_term : xb_reduce($arguments xb_own[xb_k], xb_term);
            }
        }
        $join
        for (xb_sum = xb_own[0]; xb_at < xb_stop; xb_at += $group, xb_fresh = 0) {
            xb_type xb_term = $open xb_at $close;
            xb_sum = xb_fresh ? xb_term : xb_reduce($arguments xb_sum, xb_term);
        }
        if (xb_at >= xb_end) break;
        xb_int xb_level = 0;
        for (; xb_level < $levels && xb_blocks >> xb_level & 1; xb_level++)
            xb_sum = xb_reduce($arguments xb_pairs[xb_level], xb_sum);
        if (xb_level == $levels && xb_blocks >> $levels)
            xb_sum = xb_reduce($arguments xb_pairs[$levels], xb_sum);
        xb_pairs[xb_level] = xb_sum;
    }
"""


def plan(texts: Texts, request: Request, device: Device) -> Plan:
    fold = Fold(texts, request)
    writer, accumulator, arguments = fold.writer, fold.accumulator, fold.writer.arguments()
    layout = _ON_A_CPU if device.kind == "cpu" else _ON_A_GPU
    layout = layout.within(device.max_local_size, device.local_memory // 2 // accumulator.size)
    layout = layout._replace(batch=min(layout.batch, max(1, 64 // accumulator.size)))
    layout = layout.with_short_loops(device.max_loop_iterations)
    levels = min(_LEVELS, 1024 // accumulator.size) if accumulator.rounds else 0
    block = layout.group * layout.batch * (_ROUNDS if accumulator.rounds else 1024)
    shared = {"group": layout.group, "levels": levels, "arguments": arguments}
    shared["is_struct"] = int(accumulator.dtype.names is not None)
    shared["join"] = "".join(
        writer.own(_JOIN, left=k & (k - 1), right=k, arguments=arguments)
        for k in range(layout.batch - 1, 0, -1)
    )

    def sweep(open: str, close: str) -> str:
        return writer.own(_SWEEP, open=open, close=close, block=block, batch=layout.batch, **shared)

    of_partials = sweep(writer.own("((__global xb_type *)xb_partials)["), "]")
    of_terms = sweep(writer.own("xb_map($arguments", arguments=arguments), ")")
    parsed = fold.parse(
        layout, "", "", writer.own(_BODY, of_partials=of_partials, of_terms=of_terms, **shared)
    )
    code = parsed.kernel(writer.kernel)
    return Plan(code, layout, accumulator.dtype, accumulator.size, fold.read(parsed)[0])
