"""The clauses that driver checks rest on, as OpenCL's, SYCL's and CUDA's documents name them."""


def _cite(opencl: str, sycl: str = "", *, cuda: str = "") -> str:
    cited = {"OpenCL API": opencl, "SYCL 2020": sycl, "CUDA driver API": cuda}
    return "; ".join(f"{document}: {clause}" for document, clause in cited.items() if clause)


_SYCL_MEMORY = "SYCL functions for explicit memory operations"
_STREAMS = "Stream Management, and Streams in the programming guide"
_SYNCHRONIZATION = "API synchronization behavior"
# SYCL 2020 has no queue barrier, so there the plugin's own promise is the rule.
_PLUGIN_BARRIER = "; elsewhere xbackend.plugin.Session.{}"

CALLBACK = _cite("clSetEventCallback", "Host tasks", cuda="cuLaunchHostFunc")
CALLBACK_MEMORY = _cite(
    "Memory Ordering Rules, Host-Side and Device-Side Commands", "Host tasks", cuda="cuLaunchHostFunc"
)
CREATE_USER_EVENT = _cite("clCreateUserEvent", "Event command status")
SET_USER_EVENT = _cite("clSetUserEventStatus", "Host tasks", cuda="cuStreamWaitValue32")
TERMINATION = _cite("Event Objects, the note on terminated commands")
PREREQUISITES = _cite(
    "Execution Model, prerequisites of a command",
    "SYCL command groups and execution order",
    cuda="cuStreamWaitValue32",
)
WAIT_LIST = _cite(
    "Execution Model, prerequisites of a command",
    "Controlling execution order with events",
    cuda="cuStreamWaitEvent",
)
WAIT = _cite("clWaitForEvents", "Event class, wait", cuda="cuEventSynchronize")
HOST_WAIT = _cite("clWaitForEvents", "Event class, wait")
STATUS = _cite("Event Objects; clGetEventInfo", "Event command status", cuda="cuEventQuery")
EVENT_INFO = _cite("clGetEventInfo")
RELEASE_EVENT = _cite("clReleaseEvent", "Common reference semantics", cuda="cuEventDestroy")
RELEASE_QUEUE = _cite("clReleaseCommandQueue", "Queue class", cuda="cuStreamDestroy")
RELEASE_KERNEL = _cite("clReleaseKernel", "Common reference semantics", cuda="cuLaunchKernel")
IN_ORDER = _cite("Execution Model, In-order Execution", "property::queue::in_order", cuda=_STREAMS)
OUT_OF_ORDER = _cite("Out-of-Order Execution of Kernels and Memory Object Commands", "Queue class")
QUEUES = _cite("Execution Model, multiple command-queues", "Queue class", cuda="cuStreamCreate")
INDEPENDENT_QUEUES = _cite("Execution Model, multiple command-queues", cuda=_STREAMS)
FLUSH = _cite("clFlush", "sycl_khr_queue_flush", cuda=_STREAMS)
FLUSH_RETURNS = _cite(
    "clFlush, which clSetEventCallback recommends where blocking calls are undefined",
    "sycl_khr_queue_flush",
    cuda=_SYNCHRONIZATION,
)
FINISH = _cite("clFinish", "Host-device coordination", cuda="cuEventSynchronize")
MARKER = _cite("clEnqueueMarkerWithWaitList", cuda="cuEventRecord") + _PLUGIN_BARRIER.format("marker")
BARRIER = _cite("clEnqueueBarrierWithWaitList", cuda="cuStreamWaitEvent") + _PLUGIN_BARRIER.format("barrier")
SAME_CONTEXT = _cite("clEnqueueMarkerWithWaitList")
NON_BLOCKING = _cite(
    "Execution Model, non-blocking commands", "Host-device coordination", cuda=_SYNCHRONIZATION
)
TRANSFER = _cite(
    "Reading, Writing and Copying Buffer Objects",
    _SYCL_MEMORY,
    cuda="cuMemcpyHtoDAsync, cuMemcpyDtoHAsync and cuMemcpyDtoDAsync",
)
FILL = _cite("clEnqueueFillBuffer", _SYCL_MEMORY, cuda="cuMemsetD8Async and its wider forms")
MAP = _cite("clEnqueueMapBuffer; clEnqueueUnmapMemObject")
MAPPED_REGIONS = _cite("Accessing Mapped Regions of a Memory Object")
VIEW = _cite("clCreateSubBuffer", "Unified shared memory (USM)", cuda="cuMemAlloc")
ARGUMENTS = _cite("clSetKernelArg", "SYCL functions for invoking kernels", cuda="cuLaunchKernel")
RANGE = _cite("clEnqueueNDRangeKernel", "SYCL kernel execution model", cuda="cuLaunchKernel")
PROFILING = _cite(
    "clGetEventProfilingInfo", "Event class, Profiling information descriptors", cuda="cuEventElapsedTime"
)
# An in-order queue need only appear to be in order, but it appears through the times of dependent kernels.
IN_ORDER_TIMES = _cite(
    "Out-of-Order Execution of Kernels and Memory Object Commands, where kernel A finishes first; "
    "clGetEventProfilingInfo",
    "property::queue::in_order; Event class, Profiling information descriptors",
    cuda="cuEventElapsedTime",
)
NO_PROFILE = _cite("clGetEventProfilingInfo")
THREADS = _cite(
    "Multiple Host Threads", "SYCL programming interface, on thread safety", cuda="cuCtxPushCurrent"
)
MEASUREMENT = "none: a measurement"
