"""The invariants of docs/architecture.md, in their order there."""

import ast
import contextlib
import gc
import re
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from scenarios import PATIENCE, SCENARIOS, N, World

import xbackend as xb
from xbackend._engine import Command, Memory, Operation
from xbackend._engine.state import LOCK, STATE
from xbackend.plugin import ForwardingSession

pytestmark = pytest.mark.one_device_per_backend

CORE = Path(xb.__file__).parent


@pytest.fixture(scope="module")
def nodes():
    """Each node of the core's modules outside the engine, with its place."""
    paths = [path for path in CORE.rglob("*.py") if "_engine" not in path.relative_to(CORE).parts]
    assert len(paths) > 50
    return [(path.name, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def fields_of(kind):
    """The fields that a class of the engine's declares, or assigns to `self`."""
    source = (CORE / "_engine" / f"{kind.__module__.rpartition('.')[2]}.py").read_text()
    (node,) = [each for each in ast.parse(source).body if getattr(each, "name", "") == kind.__name__]
    declared = re.findall(r"^    (\w+)(?::| =) ", ast.unparse(node), re.MULTILINE)
    return {*declared, *re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", ast.unparse(node))}


class Recording(ForwardingSession):
    """Notes each command that the driver takes."""

    def __init__(self, inner):
        super().__init__(inner)
        self.taken = []

    def enqueue(self, name, send, queue, wait_for):
        self.taken.append((name, LOCK._is_owned() and STATE.is_busy))
        return send(queue, wait_for)


def test_the_engine_is_entered_by_its_front_door(nodes):
    imports = [(place, node) for place, node in nodes if isinstance(node, (ast.Import, ast.ImportFrom))]
    assert any("_engine import" in ast.unparse(node) for _, node in imports)
    assert not [place for place, node in imports if re.search(r"\b_engine\.", ast.unparse(node))]
    for place, node in imports:
        if isinstance(node, ast.ImportFrom) and (node.module or "").endswith("_engine"):
            assert {alias.name for alias in node.names} <= set(xb._engine.__all__), place
    uses = [(place, ast.unparse(node)) for place, node in nodes if isinstance(node, ast.Attribute)]
    assert not [use for use in uses if re.search(r"engine\.(streams|busy|wanted|watcher|_\w+)$", use[1])]


def test_only_the_engine_changes_a_command_or_a_range(nodes):
    fields = fields_of(Command) | fields_of(Memory)
    assert {"state", "error", "is_exposed", "writer"} <= fields
    # These names are other objects' too, so there the owner's name must tell.
    shared = fields & {*dir(Operation), "size", "owner", "times", "handle"}
    for place, node in nodes:
        if isinstance(node, ast.Attribute) and node.attr in fields and not isinstance(node.ctx, ast.Load):
            owner = ast.unparse(node.value)
            is_suspect = re.search("command|memory$", owner) if node.attr in shared else owner != "self"
            assert not is_suspect, (place, ast.unparse(node))


def test_an_operation_is_data_that_running_leaves_unchanged(ctx, add):
    x, y = ctx.zeros(4, "u4"), ctx.zeros(4, "u4")
    with ctx.queue.record() as graph:
        add(x, y, xb.Placeholder("k")), ctx.queue.copy(x, y)
    launch, copy = graph._recording.operations
    spans = [[span[0] for span in each] for each in (copy.reads, copy.writes)]
    assert spans == [[y._region.storage.memory], [x._region.storage.memory]]
    for k in (1, 20):
        graph.launch(values={"k": k})
    assert launch.placeholders == ["k"]
    assert x.get(PATIENCE).tolist() == [21] * 4


@pytest.mark.one_device
def test_every_command_comes_in_one_way_on_the_usual_path_and_the_general_one(altered):
    ctx = altered(Recording)
    ctx.pool.enabled = False  # it may send a marker of its own
    world, taken, kinds = World(ctx), ctx._engine.session.taken, set()
    for name, scenario in SCENARIOS.items():
        runs = []
        for ctx._engine.is_plain in (True, False):
            taken.clear()
            world.reset()
            ctx._engine.drain()  # waiting for an upload that is still pending can take a marker
            scenario(world)()
            assert world.outcome() == scenario.after, name
            assert all(in_a_job for _, in_a_job in taken), name
            runs.append(sorted(taken))
        assert runs[0] == runs[1], name
        kinds.update(kind for kind, _ in taken)
    assert kinds >= {"launch", "write", "read", "copy", "fill", "barrier"}


@pytest.mark.parametrize("error", [xb.OutOfMemory, xb.DriverError])
def test_what_the_driver_accepted_is_not_tried_again(altered, error):
    class NoFlush(Recording):
        broken = False

        def flush(self, queue):
            self.inner.flush(queue)
            if self.broken:
                raise error("planted")

    world = World(ctx := altered(NoFlush))
    session, gate = ctx._engine.session, ctx.user_event()
    world.reset()
    session.taken.clear()
    session.broken = True
    world.step(world.x, 1), world.step(world.x, 1, queue=world.other, wait_for=[gate])
    gate.complete()
    assert world.outcome() == 13
    assert [name for name, _ in session.taken].count("launch") == 2


@pytest.mark.parametrize("end", ["drop", "free"])
def test_pending_and_recorded_work_keeps_its_memory_or_refuses(ctx, add, end):
    held, recorded = (ctx.to_device(np.full(N, n, "u4")) for n in (1, 10))
    first, second, gate = ctx.empty(N, "u4"), ctx.empty(N, "u4"), ctx.user_event()
    add(held, first, 1, wait_for=[gate])
    with ctx.queue.record() as graph:
        add(recorded, second, 1)
    if end == "free":
        held.free(), recorded.free()
    del held, recorded
    ctx.pool.trim()
    bystanders = [ctx.to_device(np.full(N, 7, "u4")) for _ in range(4)]
    gate.complete()
    with pytest.raises(xb.ClosedError) if end == "free" else contextlib.nullcontext():
        graph.launch()
        assert set(second.get(PATIENCE)) == {11}
    assert [set(buffer.get(PATIENCE)) for buffer in (first, *bystanders)] == [{2}, {7}, {7}, {7}, {7}]


class Callback:
    def __call__(self, event):
        pass


class Failure(Exception):
    pass


USES = {
    "an upload": lambda ctx, x, new: ctx.queue.copy(x, new(np.ones(N, "u4"))),
    "a download": lambda ctx, x, new: ctx.queue.copy(new(np.ones(N, "u4")), x),
    "a strided download": lambda ctx, x, new: ctx.queue.copy(new(np.ones(2 * N, "u4"))[::2], x),
    "a host copy": lambda ctx, x, new: ctx.queue.copy(new(np.ones(N)), new(np.ones(N))),
    "a callback": lambda ctx, x, new: ctx.queue.marker().add_callback(new(Callback())),
}


@pytest.mark.parametrize("fate", ["free to run", "held", "failed", "closed"])
@pytest.mark.parametrize("without", [[], ["unified_memory", "shared_memory"]], ids=["unified", "discrete"])
def test_no_users_object_is_dropped_under_the_lock(altered, fate, without):
    ctx, made, drops, dropped = altered(without=without), [], [], threading.Semaphore(0)

    def new(thing):
        made.append(weakref.finalize(thing, lambda: (drops.append(LOCK._is_owned()), dropped.release())))
        return thing

    gate, x = ctx.user_event(), ctx.zeros(N, "u4")
    if fate != "free to run":
        ctx.queue.fill(x, 1, wait_for=[gate])
    for use in USES.values():
        use(ctx, x, new)
    {"failed": gate.fail, "closed": ctx.close}.get(fate, gate.complete)()
    assert all(dropped.acquire(timeout=PATIENCE) for _ in made)
    assert not any(drops)


def test_a_users_exception_is_not_dropped_under_the_lock(ctx):
    x, y, drops = ctx.zeros(N, "u4"), ctx.zeros(N, "u4"), []
    gc.disable()
    try:
        for last in ("queue", "writer", "reader"):
            gate, error = ctx.user_event(), Failure()
            weakref.finalize(error, lambda last=last: drops.append((last, LOCK._is_owned())))
            ctx.queue.copy(x, y, wait_for=[gate])
            gate.fail(error)
            del gate, error
            steps = {
                "queue": ctx.queue.marker,
                "writer": lambda: x.set(np.ones(N, "u4")),
                "reader": lambda: y.set(np.ones(N, "u4")),
            }
            for name in sorted(steps, key=last.__eq__):
                steps[name]()
            ctx.queue.finish(PATIENCE)
    finally:
        gc.enable()
    assert drops == [("queue", False), ("writer", False), ("reader", False)]


def test_only_bytes_that_were_overwritten_are_cleared_of_a_failure(ctx, add):
    queue, failed = ctx.queue, ctx.user_event()
    failed.fail()
    x, good = ctx.zeros(12, "u4"), ctx.zeros(12, "u4")
    queue.fill(x, 1, wait_for=[failed])

    queue.fill(x[:2], 2)
    x[2:6:2].set(np.array([3, 3], "u4"))
    add(good[:1], x[6:7], 4)  # a plain pointer is read too
    queue.fill(x[7:7], 5)
    queue.fill(x[7:8], 5, wait_for=[failed])
    with contextlib.suppress(KeyError), queue.map(x[8:9], "w"):
        raise KeyError
    with contextlib.suppress(TimeoutError), queue.map(x[9:10], "w", 0, wait_for=[gate := ctx.user_event()]):
        pytest.fail("it was held")
    gate.complete()
    with queue.map(x[10:11], "w") as array:
        array[:] = 6
    with queue.record():
        queue.fill(x[11:], 7)

    values = []
    for index in range(12):
        try:
            values.append(x[index].item(PATIENCE))
        except xb.EventFailed:
            values.append(None)
    assert values == [2, 2, 3, None, 3, None, None, None, None, None, 6, None]
