"""`Queue.run_native`, with functions that call pyopencl and dpctl. Library checks have the plain cases."""

import functools
import json
import threading
import weakref

import numpy as np
import pytest
from bindings import SOURCE, binding

import xbackend as xb
from xbackend._engine import host_work
from xbackend.plugin import ForwardingSession

pytestmark = [
    pytest.mark.one_device_per_backend,
    pytest.mark.filterwarnings("ignore:Non-empty compiler output"),
]
PATIENCE = 30
RAMP = np.arange(60, dtype="u4")


@pytest.fixture(scope="module")
def _opened():
    opened = {}
    yield opened
    for ctx, *_ in opened.values():
        ctx.close()


@pytest.fixture
def kit(selector, _opened):
    """One context for the module, with the same kernel built by the binding and by us."""
    if selector not in _opened:
        kernel = (ctx := xb.open(selector)).program(SOURCE)["bump"]
        _opened[selector] = ctx, binding(ctx), lambda x, k, **more: kernel(x, k, global_size=x.size, **more)
    return _opened[selector]


def cause(event):
    with pytest.raises(xb.EventFailed) as caught:
        event.wait(PATIENCE)
    return caught.value.__cause__


def shared_queue(ctx, **options):
    (queue := ctx.create_queue(**options)).native()
    return queue


QUEUES = {
    "in_order": lambda ctx: ctx.create_queue(),
    "out_of_order": lambda ctx: ctx.create_queue(out_of_order=True),
    "shared": shared_queue,
    "shared_out_of_order": functools.partial(shared_queue, out_of_order=True),
}


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("kind", QUEUES)
def test_it_takes_turns_with_our_kernels(kit, kind, held):
    ctx, theirs, ours = kit
    queues, gate = [QUEUES[kind](ctx), ctx.queue, QUEUES[kind](ctx)], ctx.user_event()
    x, expected = ctx.to_device(RAMP), RAMP
    ours(x, 0, wait_for=[gate] * held)

    def twice(k, queue, memory):
        theirs.step(queue, memory, k), theirs.step(queue, memory, k + 1)

    expected = expected * 3
    for k in range(20):
        queues[k % 3].run_native(functools.partial(twice, k), writes=[x])
        ours(x, k, queue=queues[k // 2 % 3])
        expected = ((expected * 3 + k) * 3 + k + 1) * 3 + k
    gate.complete()
    np.testing.assert_array_equal(x.get(PATIENCE), expected)


def test_it_runs_at_once_on_this_thread_unless_it_is_held(kit):
    ctx, threads, gate = kit[0], [], kit[0].user_event()
    ctx.queue.run_native(lambda queue: threads.append(threading.current_thread()))
    held = ctx.queue.run_native(lambda queue: threads.append(threading.current_thread()), wait_for=[gate])
    assert threads == [threading.current_thread()] and held.status is xb.Status.QUEUED
    gate.complete()
    held.wait(PATIENCE)
    assert len(threads) == 2


VIEWS = {
    "row": lambda x: x[1],
    "first_row": lambda x: x[0],
    "element": lambda x: x[2, 3, ...],
    "column": lambda x: x[:, 7],
    "block": lambda x: x[1:3, 2:9:3],
    "transposed": lambda x: x.T,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_is_given_as_its_elements_in_c_order(kit, view):
    ctx, theirs, _ = kit
    model = RAMP.reshape(4, 15).copy()
    x, flat = ctx.to_device(model), ctx.empty(view(model).size, "u4")
    ctx.queue.run_native(theirs.step, writes=[view(x)])
    ctx.queue.run_native(theirs.copy, reads=[view(x)], writes=[flat])
    view(model)[...] = view(model) * 3 + 1
    np.testing.assert_array_equal(x.get(PATIENCE), model)
    np.testing.assert_array_equal(flat.get(PATIENCE), view(model).ravel())


def test_rows_of_a_batch_do_not_wait_for_each_other(kit):
    ctx, theirs, _ = kit
    x, gate = ctx.zeros((2, 5), "u4"), ctx.user_event()
    ctx.create_queue().run_native(theirs.step, writes=[x[0]], wait_for=[gate])
    ctx.queue.run_native(functools.partial(theirs.step, k=7), writes=[x[1]])
    assert x[1].get(PATIENCE).tolist() == [7] * 5
    gate.complete()
    assert x.get(PATIENCE)[:, 0].tolist() == [1, 7]


def test_operands_that_overlap(kit):
    ctx, theirs, _ = kit
    x = ctx.to_device(RAMP)
    ctx.queue.run_native(theirs.copy, reads=[x[:-1]], writes=[x[1:]])
    assert x.get(PATIENCE).tolist() == [0, *range(59)]

    def in_place(queue, source, first, second):
        theirs.step(queue, first), theirs.step(queue, second)
        return theirs.download(queue, source, seen)

    seen, part = np.zeros(4, "u4"), x[3:7]
    ctx.queue.run_native(in_place, [part.view("u1")], [part, part.reshape(2, 2)]).wait(PATIENCE)
    assert seen.tolist() == part.get(PATIENCE).tolist() == [22, 31, 40, 49]

    x.set(RAMP)
    ctx.queue.run_native(theirs.copy, writes=[x[::2], x[1::2]])
    assert x.get(PATIENCE)[:4].tolist() == [0, 0, 2, 2]


def test_an_empty_buffer_is_none(kit):
    ctx, given = kit[0], []
    x = ctx.zeros(4, "u4")
    ctx.queue.run_native(lambda _, *rest: given.extend(rest), [ctx.empty(0, "u4")], [x[2:2]]).wait(PATIENCE)
    assert given == [None, None]


def test_memory_of_every_origin(kit):
    ctx, theirs, _ = kit
    frozen = RAMP.copy()
    frozen.flags.writeable = False
    for x in (
        ctx.to_device(RAMP, host_visible=True),
        ctx.from_dlpack(RAMP.copy()),
        ctx.wrap(ctx.to_device(RAMP).native(), dtype="u4"),
    ):
        ctx.queue.run_native(theirs.step, writes=[x])
        ctx.queue.run_native(theirs.copy, [ctx.from_dlpack(frozen)[5:8]], [x[1:4]])
        assert x.get(PATIENCE)[:5].tolist() == [1, 5, 6, 7, 13]


def test_images(kit):
    ctx, theirs, _ = kit
    image, flat = ctx.to_image(RAMP.reshape(6, 10)), ctx.empty(60, "u4")

    def read(queue, source, target):
        if not image.is_native:
            return theirs.copy(queue, source, target)
        return theirs.cl.enqueue_copy(queue, target, source, offset=0, origin=(0, 0), region=(10, 6))

    ctx.queue.run_native(read, [image], [flat])
    np.testing.assert_array_equal(flat.get(PATIENCE), RAMP)
    with pytest.raises(xb.ArgumentError, match=r"reads\[0\] is only a region"):
        ctx.queue.run_native(read, [image[1:]], [flat])


def test_what_it_uses_and_returns_is_kept_until_it_ends(kit):
    ctx, theirs, _ = kit
    gate, result, released = ctx.user_event(), np.zeros(60, "u4"), threading.Event()

    def download(queue, x):
        weakref.finalize(plan := np.zeros(1), released.set)
        return plan, theirs.download(queue, x, result)

    x = ctx.to_device(RAMP)
    event = ctx.create_queue().run_native(download, reads=[x], wait_for=[gate])
    x.free()
    for _ in range(3):
        ctx.zeros(60, "u4").get(PATIENCE)
    gate.complete()
    event.wait(PATIENCE)
    np.testing.assert_array_equal(result, RAMP)
    assert released.wait(PATIENCE)


@pytest.mark.parametrize("kind", QUEUES)
def test_nested_graphs_with_placeholders(kit, kind):
    ctx, theirs, ours = kit
    queue, x, model = QUEUES[kind](ctx), ctx.to_device(RAMP.reshape(4, 15)), RAMP.reshape(4, 15).copy()
    with queue.record() as inner:
        ours(x, xb.Placeholder("k"), queue=queue)
        queue.run_native(theirs.step, writes=[x[:, 1]])
        queue.run_native(theirs.step, writes=[x])
        queue.fill(x[0, :1], xb.Placeholder("k"))
    with queue.record() as outer:
        inner.launch(values={"k": 5})
        inner.launch()
    assert x.get(PATIENCE)[1, 1] == 16
    for k in range(3):
        outer.launch(values={"k": k}, queue=ctx.queue if k == 1 else None)
        for each in 5, k:
            model = model * 3 + each
            model[:, 1] = model[:, 1] * 3 + 1
            model = model * 3 + 1
            model[0, 0] = each
    np.testing.assert_array_equal(x.get(PATIENCE), model)


def test_a_replay_recovers_from_the_failure_of_the_last(kit):
    ctx, theirs, ours = kit
    x, errors = ctx.empty(4, "u4"), [first := OSError()]

    def flaky(queue, memory):
        if errors:
            raise errors.pop()
        theirs.step(queue, memory)

    with ctx.queue.record() as graph:
        ctx.queue.fill(x, 1)
        ctx.queue.run_native(flaky, writes=[x])
        ours(x, 2)
    assert cause(graph.launch()) is first is cause(x.get_async()[1])
    graph.launch().wait(PATIENCE)
    assert x.get(PATIENCE).tolist() == [14] * 4


@pytest.mark.parametrize("error", [OSError, SystemExit, KeyboardInterrupt])
@pytest.mark.parametrize("held", [False, True])
def test_a_function_that_raises_after_it_has_enqueued(kit, held, error):
    ctx, theirs, _ = kit
    x, y, gate = ctx.zeros(4, "u4"), ctx.zeros(4, "u4"), ctx.user_event()

    def half(queue, source, target):
        theirs.step(queue, target)
        raise error

    if held or error is OSError:
        ctx.queue.run_native(half, [x], [y], wait_for=[gate] * held)
    else:  # these are meant for the caller
        with pytest.raises(error):
            ctx.queue.run_native(half, [x], [y])
    gate.complete()
    assert type(cause(y.get_async()[1])) is error
    ctx.queue.fill(y, 9)
    assert (x.get(PATIENCE).tolist(), y.get(PATIENCE).tolist()) == ([0] * 4, [9] * 4)


@pytest.mark.parametrize("how", ["at_once", "held", "replayed"])
@pytest.mark.parametrize("kind", ["in_order", "shared"])
@pytest.mark.backend("opencl", "sycl")  # a shared queue needs gates for this
def test_its_function_may_use_the_library(kit, kind, how):
    ctx, theirs, ours = kit
    queue, gate, x, seen = QUEUES[kind](ctx), ctx.user_event(), ctx.zeros(4, "u4"), []
    if kind == "shared":
        x.native()

    def busy(native, memory):
        other = ctx.to_device(RAMP)
        ctx.create_queue().run_native(theirs.step, writes=[other])
        seen.append(other.get()[1])
        later = ours(x, 2, queue=queue)
        for wait in x.get, later.wait, queue.finish, x.native, queue.native, later.future().result:
            with pytest.raises(xb.StateError, match=r"could never end.*'busy'"):
                wait()
        theirs.step(native, memory)
        seen.append(theirs.get(native, memory)[0])

    if how == "replayed":
        with queue.record() as graph:
            queue.run_native(busy, writes=[x])
        event = graph.launch()
    else:
        event = queue.run_native(busy, writes=[x], wait_for=[gate] * (how == "held"))
    gate.complete()
    event.wait(PATIENCE)
    assert (seen, x.get(PATIENCE)[0]) == ([4, 1], 5)


def test_its_function_may_run_out_of_memory(altered):
    ctx = altered(memory=1 << 20)
    full = ctx.empty(1 << 20, "u1")
    event = ctx.queue.run_native(lambda *_: ctx.empty(16, "u1"), writes=[full])
    assert isinstance(cause(event), xb.OutOfMemory)


def test_functions_that_are_released_together_take_turns(kit, monkeypatch):
    ctx, _, _ = kit
    gate, entered, refused = ctx.user_event(), threading.Event(), threading.Semaphore(0)
    inside, seen, take_turn = [], [], host_work._take_turn
    monkeypatch.setattr(host_work, "_TURN", float("inf"))
    monkeypatch.setattr(host_work, "_take_turn", lambda *given: take_turn(*given) or refused.release())

    def visit(_):
        inside.append(None)
        if not entered.is_set():
            entered.set()
            assert refused.acquire(timeout=PATIENCE)
        seen.append(len(inside))
        inside.pop()

    events = [ctx.create_queue().run_native(visit, wait_for=[gate]) for _ in range(3)]
    gate.complete()
    assert entered.wait(PATIENCE)
    xb.wait_all([*events, ctx.queue.run_native(visit)], PATIENCE)
    assert seen == [1] * 4


def test_a_function_may_wait_for_another_in_a_way_of_its_own(kit, monkeypatch):
    ctx, _, _ = kit
    monkeypatch.setattr(host_work, "_TURN", 0.05)
    gate, both = ctx.user_event(), threading.Barrier(2, timeout=PATIENCE)
    events = [ctx.create_queue().run_native(lambda _: both.wait(), wait_for=[gate]) for _ in range(2)]
    gate.complete()
    xb.wait_all(events, PATIENCE)
    assert not both.broken


def test_more_waiting_functions_than_workers(kit, monkeypatch):
    ctx, theirs, _ = kit
    monkeypatch.setattr(host_work, "_TURN", float("inf"))
    start, go, x = ctx.user_event(), ctx.user_event(), ctx.zeros(4, "u4")
    events = [ctx.create_queue().run_native(lambda _: x.get(), wait_for=[start]) for _ in range(10)]
    ctx.queue.run_native(theirs.step, writes=[x], wait_for=[go])
    start.complete(), go.complete()
    xb.wait_all(events, PATIENCE)


@pytest.mark.parametrize("held", [False, True])
def test_its_function_may_close_the_context(selector, held):
    ctx = xb.open(selector)
    theirs, gate, result = binding(ctx), ctx.user_event(), np.zeros(60, "u4")

    def closing(queue, x):
        ctx.close()
        return theirs.download(queue, x, result)

    event = ctx.queue.run_native(closing, [ctx.to_device(RAMP)], wait_for=[gate] * held)
    if held:
        gate.complete()
    event.wait(PATIENCE)
    ctx.close(PATIENCE)
    np.testing.assert_array_equal(result, RAMP)


def test_closing_waits_for_a_running_function_and_fails_a_held_one(selector):
    ctx, entered, calls = xb.open(selector), threading.Event(), []
    start, never = ctx.user_event(), ctx.user_event()
    running = ctx.queue.run_native(lambda _: (entered.set(), never.wait()), wait_for=[start])
    held = ctx.create_queue().run_native(calls.append, wait_for=[never])
    start.complete()
    assert entered.wait(PATIENCE)
    with pytest.raises(TimeoutError, match="'<lambda>', whose function has not returned"):
        running.wait(0.01)
    ctx.close(PATIENCE)
    assert (type(cause(running).__cause__), type(cause(held)), calls) == (xb.ClosedError, xb.ClosedError, [])


@pytest.mark.parametrize("out_of_order", [False, True])
def test_its_profile_covers_its_work(kit, out_of_order):
    ctx, theirs, ours = kit
    queue, x = ctx.create_queue(out_of_order=out_of_order, profiling=True), ctx.zeros(1 << 16, "u4")
    inner = []

    def waiting(native, memory):
        inner.append(ctx.wrap(native).fill(ctx.empty(1 << 16, "u4"), 1))
        inner[0].wait(PATIENCE)
        theirs.step(native, memory)

    before, event = ours(x, 1, queue=queue), queue.run_native(waiting, writes=[x])
    event.wait(PATIENCE)
    times = [before.profile.start_ns, event.profile.start_ns, *inner[0].profile, event.profile.end_ns]
    assert times == sorted(times)


def test_it_is_traced(kit, tmp_path):
    ctx, theirs, _ = kit
    x = ctx.zeros(4, "u4")
    with xb.trace(path := tmp_path / "trace.json"):
        ctx.queue.run_native(theirs.step, writes=[x])
        ctx.queue.run_native(theirs.step, writes=[x[1:]]).wait(PATIENCE)
    bars = [each["name"] for each in json.loads(path.read_text())["traceEvents"] if each["ph"] == "X"]
    assert (bars.count("the native function 'step'"), x.get(PATIENCE).tolist()) == (2, [1, 4, 4, 4])


def test_bad_input_enqueues_nothing(kit, other):
    ctx, calls = kit[0], []
    x, freed = ctx.to_device(RAMP), ctx.zeros(4, "u4")
    freed.free()

    def fn(*arguments):
        calls.append(arguments)

    async def coroutine(queue, x):
        pass

    for message, arguments in {
        "takes a function": (None, [], [x]),
        "async or a generator": (coroutine, [], [x]),
        "must take the queue and 2 more": (lambda queue, x: None, [x], [x]),
        "must take the queue and 1 more": (lambda queue, x, *, size: None, [], [x]),
        "writes takes a list": (fn, [], x),
        r"reads\[1\] must be a Buffer": (fn, [x, RAMP], [x]),
        r"writes\[1\] is a buffer of another context": (fn, [], [x, other.zeros(4, "u4")]),
        r"writes\[0\] and writes\[1\] overlap": (fn, [], [x, x[1:]]),
        "wait_for": (fn, [], [x], [3]),
        "freed": (fn, [freed], [x]),
    }.items():
        with pytest.raises((xb.ArgumentError, xb.ClosedError), match=message):
            ctx.queue.run_native(*arguments)
    ctx.queue.finish(PATIENCE)
    assert not calls and (x.get(PATIENCE) == RAMP).all()


def test_a_backend_with_no_native_objects(altered):
    class Bare(ForwardingSession):
        interop = dlpack = None

    with pytest.raises(xb.Unsupported, match="no native objects"):
        altered(Bare).queue.run_native(print)
