"""Writes the kernel for `Context.elementwise`."""

from __future__ import annotations

from typing import NamedTuple

from ...._base.signature import KernelCode
from ...._base.subscripts import IndexUse, leaders
from .writer import Texts, Writer, quoted, restored

_KERNEL = """
__kernel xb_void xb_kernel($params xb_long xb_first, xb_long xb_count) {
    xb_long xb_item = xb_global_index();
    if (xb_item < xb_count) xb_body($arguments xb_first + xb_item);
}
"""


class Plan(NamedTuple):
    code: KernelCode
    """After the user's parameters, it takes its first index and how many there are."""
    use: IndexUse


def plan(texts: Texts, body: str) -> Plan:
    writer = Writer(texts, [body])
    function = writer.function("xb_void", "xb_body", "xb_long i", f"{{{quoted('body', body, ';')}}}")
    kernel = writer.own(_KERNEL, params=writer.params, arguments=writer.arguments())
    parsed = texts.parse(writer.source("", function + kernel))
    code = parsed.kernel(writer.kernel)
    found, *facts = parsed.ask("elementwise", writer.own("xb_body"), len(writer.names))
    subscripts = restored(found)
    return Plan(code, IndexUse(subscripts, leaders(subscripts, written_first=True), *facts))
