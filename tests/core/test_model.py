"""Random programs against a sequential numpy model. `XBACKEND_TEST_OPERATIONS=100000` runs a long one.

The model ignores time. Each element has a value, and a flag that its last write failed. Whether a user
event will fail is decided when it is created, so the outcome of every command is known at once.
"""

import contextlib
import gc
import os

import numpy as np
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import xbackend as xb

OPERATIONS = int(os.environ.get("XBACKEND_TEST_OPERATIONS", 2500))
SIZE, BUFFERS, PATIENCE = 1024, 4, 30
SOURCE = """
kernel void mix(global const uint *x, global uint *y, uint k) {
    size_t i = get_global_id(0);
    y[i] = y[i] * 31u + x[i] * 7u + k;
}
kernel void put(global const uint *x, global uint *y, uint k) {
    y[get_global_id(0)] = x[get_global_id(0)] * 3u + k;
}
"""

# Whole buffers, for direct launches; views that every driver can address; and views that none can.
places = st.tuples(st.integers(0, BUFFERS - 1), st.sampled_from([0, 0, 256, 512, 1, 300]))
lengths = st.sampled_from([SIZE, SIZE, SIZE, 256, 512, 37])
queues = st.sampled_from([0, 0, 0, 1, 2, 3])
waits = st.lists(st.integers(0, 1000), max_size=2) | st.just([])
values = st.integers(0, 2**32 - 1)


class Planted(Exception):
    pass


class Memory:
    def __init__(self, real):
        self.real, self.data, self.failed = real, np.zeros(SIZE, "u4"), np.zeros(SIZE, bool)
        self.views = {}

    def view(self, span):
        return self.views.setdefault((span.start, span.stop), self.real[span])


class Machine(RuleBasedStateMachine):
    ctx = program = None
    count = 0

    def __init__(self):
        super().__init__()
        ctx = self.ctx
        self.kernels = {"mix": self.program["mix"], "put": self.program["put"].with_access(y="w")}
        self.queues = [ctx.queue, ctx.create_queue(), ctx.create_queue(), ctx.create_queue(out_of_order=True)]
        self.memories = [Memory(ctx.zeros(SIZE, "u4", host_visible=i == 0)) for i in range(BUFFERS)]
        self.gates, self.events, self.arrays = [], [], []

    @invariant()
    def count_operation(self):
        Machine.count += 1

    def pick(self, place, length):
        start = min(place[1], SIZE - length)
        return self.memories[place[0]], slice(start, start + length)

    def wait_for(self, picks):
        chosen = [self.events[-1 - pick % len(self.events)] for pick in picks if self.events]
        events = [event() for event, _ in chosen]
        return [e for e in events if e is not None], any(
            f for e, (_, f) in zip(events, chosen, strict=True) if e
        )

    def note(self, event, failed):
        self.events.append((lambda: event, failed))

    def write(self, memory, span, data, failed):
        memory.failed[span] = failed
        if not failed:
            memory.data[span] = data

    @rule(fate=st.sampled_from(["complete", "complete", "complete", "fail", "drop"]))
    def create_gate(self, fate):
        box = [self.ctx.user_event()]
        self.gates.append((box, fate))
        self.events.append((lambda: box[0], fate != "complete"))

    @precondition(lambda self: self.gates)
    @rule(index=st.integers(0, 100))
    def set_gate(self, index):
        box, fate = self.gates.pop(index % len(self.gates))
        if fate == "drop":
            box[0] = None
        elif fate == "fail":
            box[0].fail(Planted())
        else:
            box[0].complete()

    @rule(
        name=st.sampled_from(["mix", "put"]),
        a=places,
        b=places,
        length=lengths,
        k=values,
        queue=queues,
        picks=waits,
        repeats=st.integers(1, 3),
        recorded=st.sampled_from([False, False, False, True]),
    )
    def launch(self, name, a, b, length, k, queue, picks, repeats, recorded):
        (x, read), (y, written) = self.pick(a, length), self.pick(b, length)
        if x is y and read != written and abs(read.start - written.start) < length:
            written = read  # a partial overlap would race inside the kernel
        queue, (events, failed) = self.queues[queue], self.wait_for(picks)
        with queue.record() if recorded else contextlib.nullcontext() as graph:
            for _ in range(repeats):
                args = x.view(read), y.view(written), k
                event = self.kernels[name](*args, global_size=length, queue=queue, wait_for=events or ())
        failed |= x.failed[read].any() or (name == "mix" and y.failed[written].any())
        self.note(graph.launch() if recorded else event, failed)
        for _ in range(repeats):
            source, old = x.data[read], y.data[written]
            self.write(
                y, written, (old * 31 + source * 7 if name == "mix" else source * 3) + np.uint32(k), failed
            )

    @rule(a=places, b=places, length=lengths, queue=queues, via=queues | st.none(), picks=waits)
    def copy(self, a, b, length, queue, via, picks):
        (x, read), (y, written) = self.pick(a, length), self.pick(b, length)
        events, failed = self.wait_for(picks)
        failed |= x.failed[read].any()
        source = x.view(read)
        if via is not None:
            self.queues[via].copy(host := np.empty(length, "u4"), source)
            source = host
        self.note(self.queues[queue].copy(y.view(written), source, wait_for=events), failed)
        self.write(y, written, x.data[read].copy(), failed)

    @rule(a=places, length=lengths, value=values, upload=st.booleans(), queue=queues, picks=waits)
    def overwrite(self, a, length, value, upload, queue, picks):
        (x, span), (events, failed) = self.pick(a, length), self.wait_for(picks)
        if upload:
            data = np.arange(length, dtype="u4") + np.uint32(value)
            self.note(self.queues[queue].copy(x.view(span), data.copy(), wait_for=events), failed)
        else:
            self.note(self.queues[queue].fill(x.view(span), data := value, wait_for=events), failed)
        self.write(x, span, data, failed)

    @rule(a=places, length=lengths)
    def download(self, a, length):
        x, span = self.pick(a, length)
        self.read(x, span)

    def read(self, x, span):
        array, event = x.view(span).get_async()
        self.arrays.append((array, event, None if x.failed[span].any() else x.data[span].copy()))

    @rule(a=places, length=lengths, mode=st.sampled_from(["r", "w", "rw"]), queue=queues, throw=st.booleans())
    def map(self, a, length, mode, queue, throw):
        """With user events unset, the map may time out, which must leave the buffer as it was."""
        x, span = self.pick(a, length)
        stale = mode != "w" and x.failed[span].any()
        try:
            with self.queues[queue].map(x.view(span), mode, 0.002 if self.gates else PATIENCE) as array:
                assert not stale
                assert mode == "w" or np.array_equal(array, x.data[span])
                if throw:
                    raise Planted
                if mode != "r":
                    array[:] = data = x.data[span] * 5 + 1
                    self.write(x, span, data, False)
        except Planted as error:
            error.__traceback__ = None  # failed commands keep their cause, and its frames have buffers
            x.failed[span] |= mode != "r"
        except xb.EventFailed:
            assert stale
            x.failed[span] |= mode != "r"
        except TimeoutError:
            assert self.gates
            x.failed[span] |= mode != "r" and x.failed[span].any()

    @rule(queue=queues, barrier=st.booleans(), picks=waits)
    def mark(self, queue, barrier, picks):
        events, failed = self.wait_for(picks)
        self.note(
            (self.queues[queue].barrier if barrier else self.queues[queue].marker)(wait_for=events), failed
        )

    @rule(index=st.integers(0, BUFFERS - 1), free=st.booleans())
    def replace(self, index, free):
        if free:
            self.memories[index].real.free()
        self.memories[index] = Memory(self.ctx.zeros(SIZE, "u4", host_visible=index == 0))

    @precondition(lambda self: not self.gates)
    @rule(index=st.integers(0, BUFFERS - 1))
    def clear_error(self, index):
        self.verify()
        self.memories[index].real.clear_error()
        self.memories[index].failed[:] = False

    def verify(self):
        for array, event, wanted in self.arrays:
            assert outcome(event) == (wanted is None)
            assert wanted is None or np.array_equal(array, wanted)
        for event, failed in self.events:
            assert event() is None or outcome(event()) == failed
        for queue in self.queues:
            queue.finish(PATIENCE)
        self.arrays.clear()

    def teardown(self):
        while self.gates:
            self.set_gate(0)
        for memory in self.memories:
            edges = [0, *(np.flatnonzero(np.diff(memory.failed)) + 1).tolist(), SIZE]
            for span in map(slice, edges, edges[1:]):
                self.read(memory, span)
        self.verify()
        self.memories = self.events = None


def outcome(event):
    """Whether it failed."""
    try:
        event.wait(PATIENCE)
    except xb.EventFailed as error:
        assert isinstance(error.__cause__, Planted) or "dropped" in str(error)
        return True
    return False


def test_random_programs_match_the_model(ctx):
    Machine.ctx, Machine.program, Machine.count = ctx, ctx.program(SOURCE), 0
    options = settings(
        max_examples=25,
        stateful_step_count=80,
        deadline=None,
        database=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    rounds = 0
    while Machine.count < OPERATIONS:
        run_state_machine_as_test(seed(rounds)(Machine), settings=options)
        rounds += 1
    gc.collect()
    assert ctx.pool.stats().used_bytes == 0
