"""The clauses that these checks rest on, as the OpenCL API specification names them."""


def cite(*clauses: str) -> str:
    return "OpenCL API: " + "; ".join(clauses)


BLOCKING = cite("Execution Model, blocking commands")
BLOCKING_ERROR = cite("clEnqueueReadBuffer", "the errors of each blocking command")
RECT = cite("clEnqueueReadBufferRect", "clEnqueueCopyBufferRect")
SUB_BUFFER = cite("clCreateSubBuffer")
RELEASE_MEMORY = cite("clReleaseMemObject")
MEMORY_DESTRUCTOR = cite("clSetMemObjectDestructorCallback", "clReleaseMemObject")
CONTEXT_DESTRUCTOR = cite("clSetContextDestructorCallback", "clReleaseContext")
WAIT_LIST_ERRORS = cite("clEnqueueReadBuffer", "the errors of each command")
SEVERAL_QUEUES = cite("Execution Model, multiple command-queues")
