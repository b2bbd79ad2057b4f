import json

import numpy as np
import pytest

import xbackend as xb


def read(path):
    events = json.loads(path.read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    bars = {(e["tid"], e["ts"]): e | {"track": tracks[e["tid"]]} for e in events if e["ph"] == "X"}
    ends = [[bars[e["tid"], e["ts"]] for e in events if e["ph"] == phase] for phase in "sf"]
    return list(bars.values()), list(zip(*ends, strict=True))


def test_tracks_bars_and_arrows(ctx, add, tmp_path):
    x, y, other = ctx.zeros(8, "u4"), ctx.zeros(8, "u4"), ctx.create_queue()
    add(x, y, 1).wait()
    with xb.trace(tmp_path / "run.json"):
        gate = ctx.user_event()
        other.copy(x, np.ones(8, "u4"), wait_for=[gate])
        add(x, y, 1)
        gate.complete()
        ctx.elementwise("uint *y", f"y[i] *= 2; // {tmp_path.name}")(y)
    with pytest.raises(xb.Unsupported):  # the queue is no longer timed
        (event := add(y, y, 1)).wait(), event.profile
    assert y.get().tolist() == [5] * 8
    bars, arrows = read(tmp_path / "run.json")
    assert [bar["track"] for bar in bars if bar["name"] == "kernel 'add'"] == ["queue 0"]
    assert any(bar["track"].startswith("builds") for bar in bars)
    named = {(before["name"], after["name"]): (before, after) for before, after in arrows}
    assert ("a user event", "an upload of 32 bytes") in named
    upload, kernel = named["an upload of 32 bytes", "kernel 'add'"]
    assert upload["track"] == "queue 1"
    assert upload["ts"] + upload["dur"] <= kernel["ts"] + 0.01


@pytest.mark.one_device
def test_from_the_environment(python, selector, tmp_path):
    script = "import xbackend as xb; ctx = xb.open(); ctx.zeros(4, 'u4')"
    assert python(script, XBACKEND=selector, XBACKEND_TRACE="run-{pid}.json").returncode == 0
    (path,) = tmp_path.glob("run-[0-9]*.json")
    assert [bar["name"] for bar in read(path)[0]] == ["a fill of 16 bytes"]


def test_a_path_that_cannot_be_written(tmp_path):
    with pytest.raises(xb.ArgumentError, match="missing"), xb.trace(tmp_path / "missing" / "run.json"):
        pytest.fail("the block ran")
