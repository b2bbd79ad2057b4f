"""Everyday calls on a small state, for the tests that upset each of them at every point in turn."""

import contextlib

import numpy as np
from bindings import binding

import xbackend as xb

N, PATIENCE = 16, 30
SOURCE = """
kernel void step(global uint *x, uint k) { x[get_global_id(0)] = x[get_global_id(0)] * 3 + k; }
"""


class World:
    """`x` holds ones, `y` fives, and `bystander` sevens, which no scenario touches."""

    def __init__(self, ctx, program=None):
        self.ctx, self.queue, self.other = ctx, ctx.queue, ctx.create_queue()
        self.kernel = (program or ctx.program(SOURCE))["step"]
        self.reset()
        self.step(self.x, 0), self.step(self.x[1:], 0), self.x[::2].copy(), self.queue.finish(PATIENCE)

    def reset(self):
        self.x, self.y, self.bystander = (self.ctx.to_device(np.full(N, n, "u4")) for n in (1, 5, 7))
        self.host, self.second = np.zeros(N, "u4"), np.zeros(N, "u4")
        self.gate, self.calls = None, []

    def step(self, buffer, k, **options):
        return self.kernel(buffer, k, global_size=buffer.size, **options)

    def outcome(self):
        """The value in all of `x`, or "failed". Part of a command, or one that ran twice, gives neither."""
        if self.gate is not None:
            with contextlib.suppress(xb.StateError):
                self.gate.complete()
        self.queue.finish(PATIENCE), self.other.finish(PATIENCE)
        try:
            values = set(self.x.get(PATIENCE).tolist())
        except xb.EventFailed:
            values = {"failed"}
        return values.pop() if len(values) == 1 else values

    def assert_still_works(self):
        self.x.set(np.full(self.x.size, 2, "u4"), PATIENCE)
        self.step(after := self.x.copy(), 1)
        assert {*after.get(PATIENCE), *self.bystander.get(PATIENCE)} == {7}
        assert len(self.calls) <= 1


SCENARIOS = {}


def scenario(after, may_fail=False, partly=()):
    """The function prepares, and returns the call. `after` is what that leaves in `x`.

    An interrupted call may leave `x` failed only if it `may_fail`: when someone has its event already, or
    it is several commands of the driver's.
    """

    def register(prepare):
        SCENARIOS[prepare.__name__] = prepare
        prepare.after, prepare.may_fail, prepare.partly = after, may_fail, set(partly)

    return register


@scenario(5)
def launch(w):
    return lambda: w.step(w.x, 2)


@scenario(5)
def launch_behind_another_queue(w):
    earlier = w.other.copy(w.y, w.x)
    return lambda: w.step(w.x, 2, wait_for=[earlier])


@scenario(5)
def launch_on_a_view(w):
    whole = w.ctx.to_device(np.ones(N + 3, "u4"))
    w.x = whole[3:]
    return lambda: w.step(whole[3:], 2)


@scenario(5)
def launch_out_of_order(w):
    queue = w.ctx.create_queue(out_of_order=True)
    return lambda: (w.step(w.x, 2, queue=queue), queue.barrier())


@scenario(5, may_fail=True)
def held_launch(w):
    w.gate = w.ctx.user_event()
    return lambda: w.step(w.x, 2, wait_for=[w.gate]).add_callback(w.calls.append)


@scenario(5)
def launch_and_wait(w):
    return lambda: w.step(w.x, 2).wait(PATIENCE)


@scenario(5)
def copy(w):
    return lambda: w.queue.copy(w.x, w.y)


@scenario(5, may_fail=True)
def overlapping_copy(w):
    whole = w.ctx.to_device(np.array([1] * N + [5] * N, "u4"))
    w.x = whole[: N // 2]
    w.queue.copy(whole[N // 2 : N], w.y[: N // 2])
    return lambda: w.queue.copy(whole[: N + 1], whole[N // 2 : N // 2 + N + 1])


@scenario(5)
def strided_copy(w):
    w.x = w.x[::2]
    return lambda: w.queue.copy(w.x, w.y[::2])


@scenario(5)
def fill(w):
    return lambda: w.queue.fill(w.x, 5)


@scenario(5)
def upload(w):
    return lambda: w.x.set(np.full(N, 5, "u4"), PATIENCE)


@scenario(1)
def download(w):
    return lambda: (w.x.get(PATIENCE), w.x.get_async(), w.queue.copy(w.host, w.x))


@scenario(5)
def temporaries(w):
    return lambda: (w.ctx.zeros(N, "u4").free(), w.queue.copy(w.x, w.ctx.to_device(np.full(N, 5, "u4"))))


@scenario(5)
def reused_results(w):
    w.queue.fill(w.queue.empty(N, "u4"), 9)

    def call():
        w.queue.fill(first := w.queue.empty(N, "u4"), 5)
        w.queue.fill(w.queue.empty(N, "u4"), 9)
        w.queue.copy(w.x, first)

    return call


@scenario(1)
def reading_map(w):
    def call():
        with w.queue.map(w.x, "r", PATIENCE) as array:
            assert array[0] == 1

    return call


def writing(w, mode):
    def call():
        with w.queue.map(w.x, mode, PATIENCE) as array:
            array[:] = 5

    return call


@scenario(5, may_fail=True)
def writing_map(w):
    return writing(w, "w")


@scenario(5, may_fail=True)
def shared_map(w):
    w.x = w.ctx.to_device(np.ones(N, "u4"), host_visible=True)
    return writing(w, "rw")


@scenario(14, may_fail=True)
def graph(w):
    with w.queue.record() as recorded:
        w.step(w.x, 1), w.step(w.x, xb.Placeholder("k"))
    return lambda: recorded.launch(values={"k": 2})


@scenario(4, may_fail=True)
def graph_with_host_work(w):
    with w.queue.record() as recorded:
        w.step(w.x, 1), w.queue.copy(w.host, w.x), w.queue.copy(w.second, w.host), w.queue.copy(w.x, w.second)
    return recorded.launch


@scenario(5, may_fail=True)
def native_call(w):
    theirs = binding(w.ctx)
    return lambda: w.queue.run_native(theirs.copy, [w.y], [w.x])


@scenario(5, may_fail=True)
def held_native_call_on_a_view(w):
    w.x, w.gate, theirs = w.x[1:], w.ctx.user_event(), binding(w.ctx)
    w.queue.run_native(theirs.copy, [w.y[1:]], [w.x], [w.gate])
    return w.gate.complete


@scenario(5, may_fail=True)
def held_in_a_shared_queue(w):
    w.gate, queue = w.ctx.user_event(), w.ctx.create_queue()
    w.x.native(queue=None if w.ctx._engine.interop.why_no_gates() else queue)  # or it would be refused
    return lambda: queue.fill(w.x, 5, wait_for=[w.gate])


@scenario(5)
def launch_on_crossed_memory(w):
    w.x.native(queue=(shared := w.ctx.create_queue()))
    return lambda kept=shared: w.step(w.x, 2)


@scenario(1)
def recording(w):
    def call():
        with w.queue.record():
            w.step(w.x, 1)

    return call


@scenario(14, may_fail=True)
def complete(w):
    w.gate = w.ctx.user_event()
    w.step(w.x, 1, wait_for=[w.gate]).add_callback(w.calls.append)
    w.other.copy(w.host, w.x), w.other.copy(w.second, w.host), w.queue.copy(w.x, w.second)
    w.step(w.x, 2)
    return w.gate.complete


@scenario("failed", may_fail=True, partly=[4])
def fail(w):
    w.gate = w.ctx.user_event()
    w.step(w.x, 1, wait_for=[w.gate]).add_callback(w.calls.append)
    w.other.copy(w.host, w.x)
    return lambda: w.gate.fail(OSError())


@scenario(1)
def user_event_and_queue(w):
    def call():
        w.ctx.create_queue().marker(wait_for=[w.ctx.user_event()]).future()

    return call


@scenario(1)
def pool(w):
    w.ctx.zeros(999, "u1")
    return lambda: (w.ctx.pool.stats(), w.ctx.pool.trim(), w.y.free())
