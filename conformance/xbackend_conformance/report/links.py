"""Where the clauses that checks cite can be read."""

from __future__ import annotations

import re

_SPECIFICATIONS = {
    "OpenCL API": "https://registry.khronos.org/OpenCL/specs/3.0-unified/html/OpenCL_API.html",
    "SYCL 2020": "https://registry.khronos.org/SYCL/specs/sycl-2020/html/sycl-2020.html",
}
_CUDA = "https://docs.nvidia.com/cuda/cuda-driver-api/"
_CUDA_PAGES = {
    "API synchronization": "api-sync-behavior.html",
    "Stream synchronization": "stream-sync-behavior.html",
    "Value32": "group__CUDA__MEMOP.html",
    "AllocAsync": "group__CUDA__MALLOC__ASYNC.html",
    "cuLaunch": "group__CUDA__EXEC.html",
    **{
        word: f"group__CUDA__{word.upper()}.html"
        for word in ("Stream", "Event", "Graph", "Mem", "Module", "Ctx")
    },
    "": "index.html",
}
"""The page for the first of these words that a clause has."""
# Asciidoctor makes a section's anchor from its title, unless the source gives one.
_ANCHORS = {
    "Accessing Mapped Regions of a Memory Object": "accessing-mapped-regions",
    "Event Objects": "event-objects",
    "Markers": "markers-barriers-waiting-for-events",
    "Memory Ordering Rules": "memory-ordering-rules",
    "Reading": "_reading_writing_and_copying_buffer_objects",
    "Shared Virtual Memory": "shared-virtual-memory",
    "Asynchronous error handler": "subsubsec:exception.async",
    "Common reference semantics": "sec:reference-semantics",
    "Error handling": "error-handling",
    "Event class": "sec:event-class",
    "Event command status": "sec:device-enum-event_command_status",
    "Host tasks": "subsec:interfaces.hosttasks",
    "Priorities of async handlers": "subsubsec:async.handler.priorities",
    "property::queue::in_order": "sec:queue-properties",
    "Queue class": "sec:queue-class",
    "SYCL command groups and execution order": "sec:command-groups-exec-order",
    "sycl_khr_queue_flush": "sec:khr-queue-flush",
    "SYCL functions for explicit memory operations": "subsec:explicitmemory",
    "SYCL functions for invoking kernels": "subsec:invokingkernels",
    "SYCL programming interface": "chapter:sycl-programming-interface",
    "Unified shared memory (USM)": "sec:usm",
}


def links(clause: str) -> list[str]:
    """Return, for each specification that the clause cites, the address of the first section named."""
    found = re.findall(r"https://[^\s;,]+", clause)
    for name, address in _SPECIFICATIONS.items():
        if cited := re.search(f"{name}: ([^,;]+)", clause):
            found.append(f"{address}#{_anchor(cited[1].strip())}")
    if cited := re.search("CUDA driver API: ([^,;]+)", clause):
        found.append(_CUDA + next(page for word, page in _CUDA_PAGES.items() if word in cited[1]))
    return found


def _anchor(title: str) -> str:
    if re.fullmatch(r"cl[A-Z]\w+", title):
        return title
    return _ANCHORS.get(title) or "_" + re.sub(r"\W+", "_", title.lower())
