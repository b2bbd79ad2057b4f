"""The clauses that driver checks rest on, as the OpenCL API and SYCL 2020 specifications name them."""


def _cite(opencl: str, sycl: str = "") -> str:
    return f"OpenCL API: {opencl}" + (f"; SYCL 2020: {sycl}" if sycl else "")


_SYCL_MEMORY = "SYCL functions for explicit memory operations"
# SYCL 2020 has no queue barrier, so there the plugin's own promise is the rule.
_PLUGIN_BARRIER = "; elsewhere xbackend.plugin.Session.{}"

CALLBACK = _cite("clSetEventCallback", "Host tasks")
CALLBACK_MEMORY = _cite("Memory Ordering Rules, Host-Side and Device-Side Commands", "Host tasks")
CREATE_USER_EVENT = _cite("clCreateUserEvent", "Event command status")
SET_USER_EVENT = _cite("clSetUserEventStatus", "Host tasks")
TERMINATION = _cite("Event Objects, the note on terminated commands")
PREREQUISITES = _cite(
    "Execution Model, prerequisites of a command", "SYCL command groups and execution order"
)
WAIT_LIST = _cite("Execution Model, prerequisites of a command", "Controlling execution order with events")
WAIT = _cite("clWaitForEvents", "Event class, wait")
HOST_WAIT = _cite("clWaitForEvents", "Event class, wait")
STATUS = _cite("Event Objects; clGetEventInfo", "Event command status")
EVENT_INFO = _cite("clGetEventInfo")
RELEASE_EVENT = _cite("clReleaseEvent", "Common reference semantics")
RELEASE_QUEUE = _cite("clReleaseCommandQueue", "Queue class")
RELEASE_KERNEL = _cite("clReleaseKernel", "Common reference semantics")
IN_ORDER = _cite("Execution Model, In-order Execution", "property::queue::in_order")
OUT_OF_ORDER = _cite("Out-of-Order Execution of Kernels and Memory Object Commands", "Queue class")
QUEUES = _cite("Execution Model, multiple command-queues", "Queue class")
INDEPENDENT_QUEUES = _cite("Execution Model, multiple command-queues")
FLUSH = _cite("clFlush", "sycl_khr_queue_flush")
FLUSH_RETURNS = _cite(
    "clFlush, which clSetEventCallback recommends where blocking calls are undefined", "sycl_khr_queue_flush"
)
FINISH = _cite("clFinish", "Host-device coordination")
MARKER = _cite("clEnqueueMarkerWithWaitList") + _PLUGIN_BARRIER.format("marker")
BARRIER = _cite("clEnqueueBarrierWithWaitList") + _PLUGIN_BARRIER.format("barrier")
SAME_CONTEXT = _cite("clEnqueueMarkerWithWaitList")
NON_BLOCKING = _cite("Execution Model, non-blocking commands", "Host-device coordination")
TRANSFER = _cite("Reading, Writing and Copying Buffer Objects", _SYCL_MEMORY)
FILL = _cite("clEnqueueFillBuffer", _SYCL_MEMORY)
MAP = _cite("clEnqueueMapBuffer; clEnqueueUnmapMemObject")
MAPPED_REGIONS = _cite("Accessing Mapped Regions of a Memory Object")
VIEW = _cite("clCreateSubBuffer", "Unified shared memory (USM)")
ARGUMENTS = _cite("clSetKernelArg", "SYCL functions for invoking kernels")
RANGE = _cite("clEnqueueNDRangeKernel", "SYCL kernel execution model")
PROFILING = _cite("clGetEventProfilingInfo", "Event class, Profiling information descriptors")
# An in-order queue need only appear to be in order, but it appears through the times of dependent kernels.
IN_ORDER_TIMES = _cite(
    "Out-of-Order Execution of Kernels and Memory Object Commands, where kernel A finishes first; "
    "clGetEventProfilingInfo",
    "property::queue::in_order; Event class, Profiling information descriptors",
)
NO_PROFILE = _cite("clGetEventProfilingInfo")
THREADS = _cite("Multiple Host Threads", "SYCL programming interface, on thread safety")
MEASUREMENT = "none: a measurement"
