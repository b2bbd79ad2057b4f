"""CUDA graphs.

They are built node by node. While a stream is being captured instead, CUDA refuses other threads' calls that
wait for the device.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xbackend.plugin import Graphs, Handle

from ._capi import Context, cu
from ._direct import pointer
from ._streams import Stream


class Graph:
    """A chain of nodes."""

    is_plain = False

    def __init__(self, context: Context) -> None:
        self.context = context
        self.native = context.call(cu.cuGraphCreate, 0)
        self.executable: Any = None
        self._last: list[Any] = []
        self.owners = [context.owner("cuGraphDestroy", self.native)]

    def launch(self, function: Any, shape: Sequence[int], shared: int, parameters: Any) -> Node:
        described = cu.CUDA_KERNEL_NODE_PARAMS()
        described.func, described.sharedMemBytes, described.kernelParams = function, shared, parameters
        described.gridDimX, described.gridDimY, described.gridDimZ = shape[:3]
        described.blockDimX, described.blockDimY, described.blockDimZ = shape[3:]
        return Node(self, self._add(cu.cuGraphAddKernelNode, described), described)

    def copy(self, target: int, source: int, nbytes: int) -> Any:
        described = cu.CUDA_MEMCPY3D()
        described.dstMemoryType = described.srcMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        described.dstDevice, described.srcDevice = target, source
        described.WidthInBytes, described.Height, described.Depth = nbytes, 1, 1
        return self._add(cu.cuGraphAddMemcpyNode, described, self.context.native)

    def fill(self, address: int, nbytes: int, pattern: bytes) -> Any:
        described = cu.CUDA_MEMSET_NODE_PARAMS()
        described.dst, described.value = address, int.from_bytes(pattern, "little")
        described.elementSize, described.width, described.height = len(pattern), nbytes // len(pattern), 1
        return self._add(cu.cuGraphAddMemsetNode, described, self.context.native)

    def _add(self, function: Any, *arguments: Any) -> Any:
        node = self.context.call(function, self.native, self._last, len(self._last), *arguments)
        self._last = [node]
        return node


class Node:
    """A launch in a graph."""

    is_plain = False

    def __init__(self, graph: Graph, native: Any, described: Any) -> None:
        self._graph, self._native, self._described = graph, native, described

    def launch(self, function: Any, shape: Sequence[int], shared: int, parameters: Any) -> Node:
        """Only the values can have changed, and the kernel keeps them at the address that was described."""
        graph = self._graph
        graph.context.call(cu.cuGraphExecKernelNodeSetParams, graph.executable, self._native, self._described)
        return self


class CudaGraphs(Graphs):
    def __init__(self, context: Context) -> None:
        self._context = context

    def create_graph(self) -> Handle:
        return Graph(self._context)

    def instantiate_graph(self, graph: Graph) -> None:
        context = self._context
        graph.executable = context.call(cu.cuGraphInstantiate, graph.native, 0)
        graph.owners.append(context.owner("cuGraphExecDestroy", graph.executable))

    def launch_graph(self, queue: Stream, graph: Graph, wait_for: Sequence[Handle]) -> Handle:
        return queue.run(wait_for, self._context.driver.launch_graph, pointer(int(graph.executable)))
