"""CUDA graphs."""

from __future__ import annotations

from xbackend_conformance.authoring import ACCESSES, Rig, check, expect, require_pending

from ._native import GraphLaunch, call, cite

LAUNCH = cite("cuGraphLaunch")


@check(
    "driver.graph_launch.capture_runs_nothing",
    "Commands that a stream captures in a graph don't run.",
    cite("cuStreamBeginCapture"),
)
def capture_runs_nothing(rig: Rig) -> None:
    data = rig.data(GraphLaunch)
    rig.finish()
    expect(
        data.untouched(), "the captured copies not to have run", "they have changed memory", symptom="order"
    )


@check(
    "driver.graph_launch.keeps_stream_order",
    "Each launch of a graph runs once, in its place among the stream's other commands.",
    LAUNCH,
)
def keeps_stream_order(rig: Rig) -> None:
    data, queue = rig.data(GraphLaunch), rig.queue()
    for kind in ACCESSES * 10:
        data.run(kind, queue)
        data.run(GraphLaunch, queue)
        last = data.run(GraphLaunch, queue)
    rig.wait(last)
    data.verify()


@check(
    "driver.graph_launch.follows_earlier_launch",
    "A launch of a graph waits for the graph's earlier launch in another stream.",
    LAUNCH,
)
def follows_earlier_launch(rig: Rig) -> None:
    data, gate = rig.data(GraphLaunch), rig.gate()
    first, second = data.run(GraphLaunch, rig.queue(), [gate]), data.run(GraphLaunch, rig.queue())
    gate.expect_holds(second)
    gate.open()
    rig.wait(first, second)
    data.verify()


@check(
    "driver.graph_launch.destroyed_in_flight",
    "A launch still runs after its executable graph is destroyed.",
    cite("cuGraphExecDestroy"),
)
def destroyed_in_flight(rig: Rig) -> None:
    data = rig.data()
    graph, gate = GraphLaunch(rig, data), rig.gate()
    event = graph.enqueue(rig.queue(), [gate])
    call(rig, "cuGraphExecDestroy", graph.executable)
    require_pending(event)
    gate.open()
    rig.wait(event)
    data.verify()
