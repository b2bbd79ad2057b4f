"""Order and failure where a host array is the link."""

import numpy as np
import pytest

import xbackend as xb

PATIENCE = 30
SEVENS = np.full(4, 7, "u4")


def uploads(ctx, array):
    """What arrives on the device, or "failed"."""
    try:
        return ctx.to_device(array).get(PATIENCE).tolist()
    except xb.EventFailed:
        return "failed"


@pytest.mark.parametrize("host_copy", [False, True])
@pytest.mark.parametrize("rows_of_one", [False, True])
def test_the_arrays_of_a_failed_graph_fail_and_recover_one_by_one(ctx, host_copy, rows_of_one):
    queue, x, gate = ctx.queue, ctx.to_device(SEVENS), ctx.user_event()
    a, b, c = np.zeros((3, 4), "u4") if rows_of_one else [np.zeros(4, "u4") for _ in range(3)]
    with queue.record() as graph:
        queue.copy(a, x), queue.copy(b, x), queue.copy(c, b if host_copy else x)
    graph.launch(wait_for=[gate])
    gate.fail(OSError())
    queue.finish(PATIENCE)
    b[:] = 1
    assert [uploads(ctx, array) for array in (a, b, c)] == ["failed", [1] * 4, "failed"]
    graph.launch()
    assert [uploads(ctx, array) for array in (a, b, c)] == [[7] * 4] * 3


def test_host_work_that_raises_fails_its_event_and_its_readers_only(ctx):
    queue, target, x = ctx.queue, np.zeros(4, "u4"), ctx.zeros(4, "u4")
    with queue.record() as graph:
        queue.copy(target, SEVENS)
    gate = ctx.user_event()
    events = [queue.copy(target, SEVENS, wait_for=[gate]), graph.launch(), queue.copy(x, target)]
    unrelated = queue.marker()
    target.flags.writeable = False
    gate.complete()
    for event in events:
        with pytest.raises(xb.EventFailed) as caught:
            event.wait(PATIENCE)
        assert isinstance(caught.value.__cause__, ValueError)
    unrelated.wait(PATIENCE)
    target.flags.writeable = True
    graph.launch().wait(PATIENCE)
    assert target.tolist() == [7] * 4


CONVERSIONS = {
    "plain": lambda raw: raw.view("<u4"),
    "swapped": lambda raw: raw.view(">u4"),
    "swapped and strided": lambda raw: raw.view(">u4")[::2],
    "reversed": lambda raw: raw.view("<u4")[::-1],
    "transposed": lambda raw: raw.view(">u4").reshape(2, 2).T,
    "broadcast": lambda raw: np.broadcast_to(raw.view("<u4"), (3, 4)),
    "a list of rows": lambda raw: [raw[:8].view("<u4"), raw[8:].view("<u4")],
    "a memoryview": lambda raw: memoryview(raw.view("<u4")),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_conversion_follows_the_download_that_fills_its_array(ctx, name):
    convert, data, raw = CONVERSIONS[name], np.arange(16, dtype="u1"), np.zeros(16, "u1")
    expected, gate = np.array(convert(data), "u4"), ctx.user_event()
    ctx.queue.copy(raw, ctx.to_device(data), wait_for=[gate])
    created, assigned, was_set = (
        ctx.to_device(convert(raw)),
        *(ctx.zeros(expected.shape, "u4") for _ in "ab"),
    )
    assigned[...] = convert(raw)
    with pytest.raises(TimeoutError):
        was_set.set(convert(raw), 0)
    gate.complete()
    for buffer in (created, assigned, was_set):
        assert buffer.get(PATIENCE).tolist() == expected.tolist()


@pytest.mark.parametrize("down", [True, False], ids=["download", "upload"])
def test_a_new_array_does_not_wait_for_a_failed_command_on_a_dead_one(ctx, down):
    x, unset, failed = ctx.zeros(200, "u4"), ctx.user_event(), ctx.user_event()
    failed.fail()
    ctx.queue.marker(wait_for=[unset])  # so the failed copy keeps its place
    ctx.queue.copy(
        *[np.zeros(200, "u4"), x if down else ctx.empty(200, "u4")][:: 1 if down else -1], wait_for=[failed]
    )
    for array in [np.ones(200, "u4") for _ in range(20)]:  # numpy hands the same address out again
        assert uploads(ctx, array) == [1] * 200
        assert not x.get(PATIENCE, out=array).any()


OVERLAPS = {
    "spread": np.s_[::2, :6],
    "gather": np.s_[:6, ::2],
    "reverse": np.s_[::-1, :],
    "shift": np.s_[1:, :-1],
    "shift with gaps": np.s_[2::2, :-2:2],
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_a_host_copy_reads_its_source_before_it_writes(ctx, name):
    (target, source), array, expected = OVERLAPS[name], np.arange(12, dtype="u4"), np.arange(12)
    expected[target] = expected[source].copy()
    ctx.queue.copy(array[target], array[source]).wait(PATIENCE)
    assert array.tolist() == expected.tolist()
