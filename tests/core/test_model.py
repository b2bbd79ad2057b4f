"""Random programs against a sequential numpy model. `XBACKEND_TEST_OPERATIONS=100000` runs a long one.

The model ignores time. Each element has a value, and a flag that its last write failed. Whether a user
event will fail is decided when it is created, so the outcome of every command is known at once. A graph
is one command: if any of its steps would fail, all that it writes has.
"""

import gc
import itertools
import os
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import xbackend as xb

OPERATIONS = int(os.environ.get("XBACKEND_TEST_OPERATIONS", 800))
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
RANGES = {1024: [0], 512: [0, 256, 512, 300], 256: [0, 256, 512, 1], 32: [0, 1, 31, 300, 992]}
# Of a buffer seen as a square. They cross and interleave.
GRIDS = {
    1024: [],
    512: [np.s_[:, ::2], np.s_[:, 1::2], np.s_[1::2], np.s_[:, 16:]],
    256: [np.s_[:16, :16], np.s_[8:24, 9:25], np.s_[:, 24:], np.s_[1::4]],
    32: [np.s_[:, 0], np.s_[:, 1], np.s_[:, 31], np.s_[2:18, 1:3]],
}

places = st.tuples(st.integers(0, BUFFERS - 1), st.integers(0, 8))
lengths = st.sampled_from([SIZE, SIZE, 512, 256, 32, 32])
queues = st.sampled_from([0, 0, 0, 1, 2, 3])
waits = st.lists(st.integers(0, 1000), max_size=2) | st.just([])
values = st.integers(0, 2**32 - 1)
kinds = st.sampled_from(["mix", "mix", "put", "copy", "copy", "bounce", "fill", "upload"])
steps = st.tuples(kinds, places, places, lengths, values)


class Planted(Exception):
    pass


class Memory:
    def __init__(self, real):
        self.real, self.data, self.failed = real, np.zeros(SIZE, "u4"), np.zeros(SIZE, bool)
        self.views, self.freed = {}, False

    def view(self, choice, length, dense):
        starts, grids = RANGES[length], [] if dense else GRIDS[length]
        choice %= len(starts) + len(grids)
        if (key := (length, choice)) not in self.views:
            both = self.real, np.arange(SIZE)
            if choice < len(starts):
                real, cells = (each[starts[choice] : starts[choice] + length] for each in both)
            else:
                real, cells = (each.reshape(32, 32)[grids[choice - len(starts)]] for each in both)
            self.views[key] = real, cells.ravel()
        return View(self, *self.views[key])


class View(NamedTuple):
    memory: Memory
    real: xb.Buffer
    cells: np.ndarray

    @property
    def data(self):
        return self.memory.data[self.cells]

    @property
    def failed(self):
        return bool(self.memory.failed[self.cells].any())

    def write(self, data):
        self.memory.data[self.cells], self.memory.failed[self.cells] = data, False

    def spoil(self):
        self.memory.failed[self.cells] = True


class Step(NamedTuple):
    kind: str
    source: View
    target: View
    value: object

    def reads(self):
        return {"mix": [self.source, self.target], "fill": [], "upload": []}.get(self.kind, [self.source])

    def result(self, given):
        k = np.uint32(given if isinstance(self.value, xb.Placeholder) else self.value)
        x, y = self.source.data, self.target.data
        results = {"mix": y * 31 + x * 7 + k, "put": x * 3 + k, "fill": k, "upload": ramp(len(x), k)}
        return results.get(self.kind, x)


def ramp(length, start):
    return np.arange(length, dtype="u4") + np.uint32(start)


def simulate(steps, failed, given=0):
    """Run steps on the model as one command, and return whether it fails."""
    memories = {view.memory for step in steps for view in (step.source, step.target)}
    before = {memory: (memory.data.copy(), memory.failed.copy()) for memory in memories}
    for step in steps:
        failed |= any(view.failed for view in step.reads())
        step.target.write(step.result(given))
    if failed:
        for memory, state in before.items():
            memory.data, memory.failed = state
        for step in steps:
            step.target.spoil()
    return failed


class Side:
    """One context, with its kernels and queues."""

    def __init__(self, ctx):
        program = ctx.program(SOURCE)
        self.kernels = {"mix": program["mix"], "put": program["put"].with_access(y="w")}
        self.queues = [ctx.queue, ctx.create_queue(), ctx.create_queue(), ctx.create_queue(out_of_order=True)]


class Machine(RuleBasedStateMachine):
    sides = None
    count = 0

    def __init__(self):
        super().__init__()
        self.contexts = list(self.sides)
        self.memories = [self.new_memory(index) for index in range(BUFFERS)]
        self.gates, self.events, self.arrays, self.graphs = [], [], [], []

    @initialize(shortcut=st.booleans())
    def choose_path(self, shortcut):
        for ctx in self.contexts:
            ctx._engine.is_plain = shortcut

    def new_memory(self, index):
        return Memory(self.context(index).zeros(SIZE, "u4", host_visible=index == 0))

    def context(self, index):
        return self.contexts[index % len(self.contexts)]

    def queue(self, ctx, index):
        return self.sides[ctx].queues[index]

    @invariant()
    def count_operation(self):
        Machine.count += 1

    def pick(self, place, length, dense=False, ctx=None):
        memories = [memory for memory in self.memories if ctx in (None, memory.real.context)]
        return memories[place[0] % len(memories)].view(place[1], length, dense)

    def step(self, ctx, kind, a, b, length, value):
        """One that a queue of this context can take."""
        is_launch = kind in ("mix", "put")
        home = ctx if is_launch or kind == "fill" else None
        source, target = (self.pick(place, length, is_launch, home) for place in (a, b))
        if kind in ("fill", "upload"):
            source = target
        elif is_launch and source.memory is target.memory and set(source.cells) & set(target.cells):
            target = source  # a partial overlap would race inside the kernel
        return Step(kind, source, target, value)

    def enqueue(self, step, queue, events=(), via=None):
        kind, source, target, value = step.kind, step.source.real, step.target.real, step.value
        if kind in ("mix", "put"):
            kernel = self.sides[queue.context].kernels[kind]
            return kernel(source, target, value, global_size=target.size, queue=queue, wait_for=events)
        if kind == "fill":
            return queue.fill(target, value, wait_for=events)
        if kind == "upload":
            source = ramp(target.size, value)
        elif kind == "bounce":
            gaps = 1 + value % 2
            (via or queue).copy(source := np.empty(gaps * target.size, "u4")[::gaps], step.source.real)
        return queue.copy(target, source, wait_for=events)

    def wait_for(self, picks):
        chosen = [self.events[-1 - pick % len(self.events)] for pick in picks if self.events]
        events = [event() for event, _ in chosen]
        return [e for e in events if e is not None], any(
            f for e, (_, f) in zip(events, chosen, strict=True) if e
        )

    def note(self, event, failed):
        self.events.append((lambda: event, failed))

    @rule(fate=st.sampled_from(["complete", "complete", "complete", "fail", "drop"]), side=st.integers(0, 1))
    def create_gate(self, fate, side):
        box = [self.context(side).user_event()]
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

    @rule(drawn=st.lists(steps, min_size=1, max_size=3), side=st.integers(0, 1), queue=queues, picks=waits)
    def run(self, drawn, side, queue, picks):
        ctx, (events, failed) = self.context(side), self.wait_for(picks)
        for each in drawn:
            step = self.step(ctx, *each)
            via = self.queue(step.source.real.context, step.value % 4)
            self.note(self.enqueue(step, self.queue(ctx, queue), events or (), via), simulate([step], failed))

    @rule(a=places, b=places, length=lengths, value=values, from_buffer=st.booleans())
    def assign(self, a, b, length, value, from_buffer):
        source, target = self.pick(a, length), self.pick(b, length)
        from_buffer &= source.real.shape == target.real.shape
        target.real[...] = source.real if from_buffer else value
        simulate([Step("copy" if from_buffer else "fill", source, target, value)], False)

    @rule(
        drawn=st.lists(st.tuples(steps, st.booleans()), min_size=1, max_size=5),
        side=st.integers(0, 1),
        queue=queues,
        nest=st.booleans(),
    )
    def record(self, drawn, side, queue, nest):
        queue, recorded = self.queue(ctx := self.context(side), queue), []
        inner = [graph for graph in self.graphs if graph[0] is ctx and is_whole(graph[2])][-1:] * nest
        with queue.record() as graph:
            for _, earlier, its_steps in inner:
                earlier.launch(queue=queue)
                recorded += its_steps
            for each, is_open in drawn:
                step = self.step(ctx, *each)
                if is_open and step.kind in ("mix", "put", "fill"):
                    step = step._replace(value=xb.Placeholder("k"))
                self.enqueue(step, queue)
                recorded.append(step)
        self.graphs = [*self.graphs[-2:], (ctx, graph, recorded)]

    @precondition(lambda self: self.graphs)
    @rule(index=st.integers(0, 2), given=st.lists(values, min_size=1, max_size=2), queue=queues, picks=waits)
    def replay(self, index, given, queue, picks):
        (ctx, graph, recorded), (events, failed) = self.graphs[index % len(self.graphs)], self.wait_for(picks)
        is_open = any(isinstance(step.value, xb.Placeholder) for step in recorded)
        for k in given:
            options = {"values": {"k": k} if is_open else None, "queue": self.queue(ctx, queue)}
            if is_whole(recorded):
                self.note(graph.launch(wait_for=events, **options), simulate(recorded, failed, k))
            else:
                with pytest.raises(xb.ClosedError):
                    graph.launch(**options)

    @rule(a=places, length=lengths)
    def download(self, a, length):
        self.read(self.pick(a, length))

    def read(self, view):
        self.arrays.append((*view.real.get_async(), None if view.failed else view.data))

    @rule(a=places, length=lengths, mode=st.sampled_from(["r", "w", "rw"]), queue=queues, throw=st.booleans())
    def map(self, a, length, mode, queue, throw):
        """With user events unset, the map may time out, which must leave the buffer as it was."""
        view = self.pick(a, length, dense=True)
        queue, stale = self.queue(view.real.context, queue), mode != "w" and view.failed
        try:
            with queue.map(view.real, mode, 0.002 if self.gates else PATIENCE) as array:
                assert not stale
                assert mode == "w" or np.array_equal(array, view.data)
                if throw:
                    raise Planted
                if mode != "r":
                    array[:] = data = view.data * 5 + 1
                    view.write(data)
            return
        except Planted as error:
            error.__traceback__ = None  # failed commands keep their cause, and its frames have buffers
        except xb.EventFailed:
            assert stale
        except TimeoutError:
            assert self.gates
            if not view.failed:
                return
        if mode != "r":
            view.spoil()

    @rule(side=st.integers(0, 1), queue=queues, barrier=st.booleans(), picks=waits)
    def mark(self, side, queue, barrier, picks):
        queue, (events, failed) = self.queue(self.context(side), queue), self.wait_for(picks)
        self.note((queue.barrier if barrier else queue.marker)(wait_for=events), failed)

    @rule(index=st.integers(0, BUFFERS - 1), free=st.booleans())
    def replace(self, index, free):
        if free:
            self.memories[index].real.free()
            self.memories[index].freed = True
        self.memories[index] = self.new_memory(index)

    @precondition(lambda self: not self.gates)
    @rule(a=places, length=lengths)
    def clear_error(self, a, length):
        self.verify()
        view = self.pick(a, length)
        view.real.clear_error()
        view.write(view.data)

    def verify(self):
        for array, event, wanted in self.arrays:
            assert outcome(event) == (wanted is None)
            assert wanted is None or np.array_equal(array.ravel(), wanted)
        for event, failed in self.events:
            assert event() is None or outcome(event()) == failed
        for side in self.sides.values():
            for queue in side.queues:
                queue.finish(PATIENCE)
        self.arrays.clear()

    def teardown(self):
        while self.gates:
            self.set_gate(0)
        for memory in self.memories:
            for choice in range(5, 9):  # those of 32 elements that have gaps
                self.read(memory.view(choice, 32, dense=False))
            edges = [0, *(np.flatnonzero(np.diff(memory.failed)) + 1).tolist(), SIZE]
            runs = list(itertools.pairwise(edges))
            for start, stop in runs[:: len(runs) // 16 * 2 + 1]:
                self.read(View(memory, memory.real[start:stop], np.arange(start, stop)))
        self.verify()
        self.memories = self.events = self.graphs = None


def is_whole(steps):
    return not any(view.memory.freed for step in steps for view in (step.source, step.target))


def outcome(event):
    """Whether it failed."""
    try:
        event.wait(PATIENCE)
    except xb.EventFailed as error:
        assert isinstance(error.__cause__, Planted) or "dropped" in str(error)
        return True
    return False


def test_random_programs_match_the_model(ctx):
    check([ctx], 0)


@pytest.mark.one_device
def test_on_two_contexts_of_which_one_stages_its_transfers(altered, other):
    check([altered(without=["unified_memory", "shared_memory"]), other], 1000)


def check(contexts, first_seed):
    Machine.sides, Machine.count = {ctx: Side(ctx) for ctx in contexts}, 0
    options = settings(
        max_examples=12,
        stateful_step_count=80,
        deadline=None,
        database=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    rounds = first_seed
    while Machine.count < OPERATIONS:
        run_state_machine_as_test(seed(rounds)(Machine), settings=options)
        rounds += 1
    gc.collect()
    assert [ctx.pool.stats().used_bytes for ctx in contexts] == [0] * len(contexts)
