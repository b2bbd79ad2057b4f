"""How recordings are lowered to a plugin's graphs, with graphs made of a real session's commands."""

import numpy as np
import pytest

import xbackend as xb
from xbackend import plugin

pytestmark = pytest.mark.one_device

SOURCE = "kernel void step(global uint *x, uint k) { x[get_global_id(0)] = x[get_global_id(0)] * 3 + k; }"


class Node:
    send = None


class WithGraphs(plugin.ForwardingSession, plugin.Graphs):
    """A graph is a list of nodes. `log` has the size of each graph that is launched, and the other calls."""

    refused = ()

    def __init__(self, inner):
        super().__init__(inner)
        self.graphs, self.log = self, []

    def create_graph(self):
        return []

    def instantiate_graph(self, graph):
        if "instantiate" in self.refused:
            raise xb.OutOfMemory("no room for a graph")

    def launch_graph(self, queue, graph, wait_for):
        self.log.append(len(graph))
        return [node.send(queue, wait_for) for node in graph][-1]

    def enqueue(self, name, send, queue, wait_for):
        if isinstance(queue, list):
            if name in self.refused:
                raise xb.Unsupported(f"no {name} in a graph")
            queue.append(node := Node())
        elif isinstance(node := queue, Node):
            self.log.append("update")
        else:
            self.log += [name] * (name not in ("marker", "barrier"))
            return send(queue, wait_for)
        node.send = send
        return node


@pytest.fixture
def lowered(altered):
    """A context with graphs, its session, a kernel and a buffer."""
    ctx = altered(WithGraphs)
    kernel, x = ctx.program(SOURCE)["step"], ctx.zeros(4, "u4")
    x.get()
    ctx._engine.session.log.clear()
    return ctx, ctx._engine.session, lambda x, k: kernel(x, k, global_size=x.size), x


@pytest.mark.parametrize(
    ("refused", "sent"),
    [
        ((), [4, "fill", 2]),
        (["copy"], [2, "copy", "launch", "fill", 2]),
        (["launch"], ["fill", "launch", "copy", "launch", "fill", "launch", "launch"]),
        (["instantiate"], ["fill", "launch", "copy", "launch", "fill", "launch", "launch"]),
    ],
)
def test_what_a_graph_cannot_hold_is_sent_in_its_place(lowered, refused, sent):
    ctx, session, step, x = lowered
    session.refused = refused
    with ctx.queue.record() as graph:
        ctx.queue.fill(x, 1)
        step(x[:2], 1)
        ctx.queue.copy(x[3:], x[:1])
        step(x, 2)
        ctx.queue.fill(x[:1], xb.Placeholder("first"))
        step(x, 0)
        step(x, 1)
    assert session.log == []
    graph.launch(values={"first": 7}).wait()
    assert session.log == sent
    assert x.get().tolist() == [64, 127, 46, 127]


def test_only_changed_placeholders_are_set_and_each_replay_has_its_own(lowered):
    ctx, session, step, x = lowered
    with ctx.queue.record() as graph:
        step(x, xb.Placeholder("a"))
        step(x, xb.Placeholder("b"))
    gate, wanted = ctx.user_event(), 0
    for a, b in (1, 2), (1, 2), (1, 3), (4, 5):
        graph.launch(values={"a": a, "b": b}, wait_for=[gate])
        wanted = (wanted * 3 + a) * 3 + b
    with pytest.raises(xb.ArgumentError, match="placeholder 'b'"):
        graph.launch(values={"a": 1, "b": -1})
    gate.complete()
    ctx.queue.finish()
    assert session.log == ["update", "update", 2, 2, "update", 2, "update", "update", 2]
    assert x.get().tolist() == [wanted] * 4


def test_nested_recordings_and_work_of_the_host(lowered):
    ctx, session, step, x = lowered
    with ctx.queue.record() as inner:
        step(x, xb.Placeholder("k"))
        step(x, 1)
    with ctx.queue.record() as outer:
        inner.launch(values={"k": 2})
        inner.launch(values={"k": xb.Placeholder("renamed")})
        ctx.queue.copy((seen := np.zeros(8, "u4"))[::2], x)
        inner.launch(values={"k": 0})
    outer.launch(values={"renamed": 5})
    inner.launch(values={"k": 1}).wait()
    assert [each for each in session.log if type(each) is int] == [4, 2, 2]
    assert (seen[::2].tolist(), x.get().tolist()) == ([79] * 4, [(79 * 9 + 1) * 9 + 4] * 4)


def test_a_lowered_recording_refuses_a_freed_buffer(lowered):
    ctx, session, step, x = lowered
    with ctx.queue.record() as graph:
        step(x, 1)
        step(x, 2)
    x.free()
    with pytest.raises(xb.ClosedError):
        graph.launch()
    assert session.log == []
