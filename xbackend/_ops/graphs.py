"""Lowers the steps of a recording to the driver's own graphs, where the plugin has them."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Final

from .._base.errors import Error
from .._engine import Engine, Operation
from ..plugin import Graphs, Handle
from .copies import Copy
from .fills import Fill
from .launch import Launch

_NODES: Final = (Launch, Copy, Fill)


class GraphLaunch(Operation):
    """Stands for consecutive steps, which are the nodes of a native graph."""

    label, keeps_event = "a native graph", False

    def __init__(self, graphs: Graphs, graph: Handle, nodes: list[tuple[Handle, Any]]) -> None:
        self._graphs, self._graph, self.keep = graphs, graph, nodes
        self._open = [(node, step) for node, step in nodes if step.placeholders]
        self.placeholders = [name for _, step in self._open for name in step.placeholders]
        self._in_graph: list[object] = [None] * len(self._open)
        """The arguments that each open node has now. Every replay shares this list."""

    def given(self, values: Mapping[str, object]) -> Operation:
        twin = self.twin()
        twin._open, twin.placeholders = [(node, step.given(values)) for node, step in self._open], ()
        return twin

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        """The nodes get their values only now, since replays may be sent in another order than made."""
        in_graph = self._in_graph
        for position, (node, step) in enumerate(self._open):
            if step.values != in_graph[position]:
                in_graph[position] = None  # in case of Ctrl-C
                step.send(node, ())
                in_graph[position] = step.values
        return self._graphs.launch_graph(queue, self._graph, wait_for)


def lower(engine: Engine, steps: list[Operation]) -> list[Operation]:
    """Put each run of two or more steps that a graph can hold into one. Any other step stays as it is."""
    if (graphs := engine.session.graphs) is None:
        return steps
    lowered: list[Operation] = []
    left = deque(steps)
    while left:
        nodes: list[tuple[Handle, Any]] = []
        if len(left) > 1 and type(left[0]) in _NODES and type(left[1]) in _NODES:
            with contextlib.suppress(Error):  # the graph ends before the step that it refuses
                graph = engine.call(graphs.create_graph)
                while left and type(left[0]) in _NODES:
                    nodes.append((engine.call(left[0].send, graph, ()), left[0]))
                    left.popleft()
        run = [step for _, step in nodes] or [left.popleft()]
        if len(run) > 1:
            with contextlib.suppress(Error):
                graphs.instantiate_graph(graph)
                run = [GraphLaunch(graphs, graph, nodes)]
        lowered += run
    return lowered
