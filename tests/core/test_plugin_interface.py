"""What the plugin interface promises to the authors of plugins and wrappers."""

import collections
import json
import os
from pathlib import Path

import numpy as np
import pytest

from xbackend import plugin
from xbackend.testing import build_source, resolve_device

SOURCE = """
kernel void k(global int *x, int4 v, int n, local int *scratch, global int *maybe) {
    scratch[0] = n;
    vstore4((int4)(v.w, scratch[0], maybe != 0, get_global_size(0)), 0, x);
}
"""
GROUPS_BY_CAPABILITY = {
    "map": "maps",
    "images": "images",
    "binaries": "binaries",
    "user_events": "native_events",
}


@pytest.fixture
def opened(ctx):
    backend, info = resolve_device(ctx.device)
    yield (session := backend.open(info)), info
    session.close()


def test_a_launch_has_exactly_its_own_arguments(opened):
    session, info = opened
    kernel = session.kernel(build_source(session, info, SOURCE, ()), "k")
    queue, first, second, out = session.create_queue(), *map(session.allocate, (16, 16)), np.zeros(4, "i4")

    def arguments(memory, w, n, maybe):
        return [memory, np.full(4, w, "i4").tobytes(), np.int32(n).tobytes(), plugin.LocalMemory(4), maybe]

    repeated = arguments(first, 1, 2, None)
    for given, expected in [
        (repeated, [1, 2, 0, 1]),
        (arguments(second, 1, 3, first), [1, 3, 1, 1]),
        (arguments(second, 4, 3, None), [4, 3, 0, 1]),
        (repeated, [1, 2, 0, 1]),
        (repeated, [1, 2, 0, 1]),
    ]:
        session.fill(queue, given[0], 0, 16, b"\xff", ())
        kernel.launch(queue, given, (1,), None, None, ())
        session.wait([session.read(queue, given[0], 0, out.view("u1"), ())])
        assert out.tolist() == expected
    assert 1 <= kernel.preferred_local_multiple <= kernel.max_local_size


def test_the_capabilities_tell_the_groups(opened):
    session, info = opened
    for capability, group in GROUPS_BY_CAPABILITY.items():
        assert (capability in info.capabilities) == (getattr(session, group) is not None), group


def test_a_kernels_sub_groups_have_one_of_the_devices_sizes(ctx):
    sizes = ctx.device.sub_group_sizes
    assert bool(sizes) or "intel" not in ctx.device.selector
    if sizes:
        x, source = ctx.zeros(1, "u4"), "kernel void k(global uint *x) { *x = get_max_sub_group_size(); }"
        ctx.program(source, options="-cl-std=CL3.0")["k"](x, global_size=256, local_size=256)
        assert x.item() in sizes


def test_a_wrapper_has_each_group_of_its_session_unless_it_hides_it(opened):
    class Hiding(plugin.ForwardingSession):
        interop = None

    session, _ = opened
    twice, hiding = plugin.ForwardingSession(plugin.ForwardingSession(session)), Hiding(session)
    for group in plugin.GROUPS:
        assert (getattr(twice, group) is None) == (getattr(session, group) is None), group
    assert twice.interop.memory_has_queue == session.interop.memory_has_queue
    assert hiding.interop is None and plugin.ForwardingSession(hiding).interop is None


def test_a_wrapper_sees_every_command_and_a_groups_calls(opened):
    seen = collections.Counter()

    class Watching(plugin.ForwardingSession):
        def enqueue(self, name, send, queue, wait_for):
            seen[name] += 1
            return send(queue, wait_for)

        def export(self, kind, handle):
            seen[kind] += 1
            return super().export(kind, handle)

    session = Watching(opened[0])
    queue, memory = session.create_queue(), session.allocate(64)
    session.fill(queue, memory, 0, 64, pattern=b"\1", wait_for=())
    if session.rects:
        session.rects.copy_rect(queue, memory, (0, 8, 32), memory, (4, 8, 32), (4, 4, 1), ())
    session.wait([session.marker(queue, ())])
    assert session.interop.export("context", None) == opened[0].interop.export("context", None)
    assert +seen == +collections.Counter(fill=1, copy_rect=bool(session.rects), marker=1, context=1)


def test_the_minimal_example_launches_and_maps(python, tmp_path, devices_under_test):
    (metadata := tmp_path / "minimal-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: minimal\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[xbackend.backends]\nminimal = xbackend_minimal:MinimalBackend"
    )
    example = Path(__file__).parents[2] / "examples/minimal_plugin"
    path = os.pathsep.join([str(tmp_path), str(example), os.environ.get("PYTHONPATH", "")])
    selector = "minimal:" + devices_under_test[0].partition(":")[2]
    areas = ["-k", "library.map", "-k", "library.kernel"]
    done = python(["-m", "xbackend", "conformance", selector, *areas, "--json", "r.json"], PYTHONPATH=path)
    assert done.returncode == 0, done.stdout + done.stderr
    (run,) = json.loads((tmp_path / "r.json").read_text())["runs"]
    assert sum(result["outcome"] == "pass" for result in run["results"]) >= 15
