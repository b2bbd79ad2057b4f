"""What reductions and scans share: their arguments, and the functions that those become.

Each work-group takes one stretch of the indices. If there are several groups, the same kernel is launched
twice, and the first launch leaves each group's partial result in a buffer. No group waits for another,
nothing is atomic, and the stretches depend only on the size and the device, so the bits never vary.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...._base.ctype import ctype
from ...._base.errors import ArgumentError
from ...._base.signature import KernelCode
from ...._base.subscripts import IndexUse, Subscript, leaders
from ...._base.values import describe
from .. import lexer
from .accumulator import Accumulator
from .writer import Parsed, Texts, Writer, quoted, restored

_BARRIER = "xb_void xb_barrier(void) { $call }"
_FROM_WORDS = (
    "union { $word xb_words[$size]; xb_type xb_value; } xb_both = {{$data}}; return xb_both.xb_value;"
)
_FROM_REAL = (
    "union { xb_real xb_parts[2]; xb_type xb_value; } xb_both = {{($text, 0}}; return xb_both.xb_value;"
)
_KERNEL = """
$size __kernel
xb_void xb_kernel($params $more __global xb_void *xb_partials, __global xb_stored *xb_out, xb_long xb_size) {
    xb_int xb_item = xb_local_index();
    xb_long xb_steps = (xb_size + $step - 1) / $step, xb_group = xb_group_index();
    xb_long xb_each = xb_steps / xb_group_count(), xb_spare = xb_steps % xb_group_count();
    xb_long xb_first = (xb_each * xb_group + xb_least(xb_group, xb_spare)) * $step;
    xb_long xb_end = xb_least(xb_first + (xb_each + (xb_group < xb_spare)) * $step, xb_size);
    $body
}
"""


class Request(NamedTuple):
    """The arguments of `Context.reduction` or `Context.scan` that `Texts` lacks, checked and in one form."""

    map: str
    reduce: str
    neutral: object
    """OpenCL C, a number, or nested tuples of numbers."""
    spelling: str
    """Of the neutral. It tells 0 from 0.0 and -0.0 when requests are compared."""
    type_name: str
    """In C, if there is no `dtype`."""
    dtype: np.dtype[Any] | None
    store: str | None
    segment: str | None

    @classmethod
    def of(
        cls, label: str, map: str, reduce: str, neutral: object, dtype: Any, store: Any, segment: Any
    ) -> Request:
        neutral = neutral if isinstance(neutral, str) else _plain(label, neutral)
        try:
            known = None if dtype is None else np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            known = None
        if known is not None and known.itemsize and not known.hasobject:  # to numpy, "T" and "S" are strings
            return cls(map, reduce, neutral, repr(neutral), "", known, store, segment)
        if isinstance(dtype, str) and dtype.split() and all(word.isidentifier() for word in dtype.split()):
            return cls(map, reduce, neutral, repr(neutral), dtype, None, store, segment)
        raise ArgumentError(f"{label} takes a numpy dtype or the name of a C type as dtype, not {dtype!r}")

    @property
    def parts(self) -> dict[str, str]:
        """The OpenCL C, by the name of its argument."""
        given = {part: getattr(self, part) for part in ("map", "reduce", "neutral", "store", "segment")}
        return {part: text for part, text in given.items() if isinstance(text, str)}


class Layout(NamedTuple):
    """How the indices are shared out."""

    group: int
    """Work-items in a group: a power of two. Neighbours take neighbouring indices."""
    batch: int
    """The indices that a work-item takes at a time. Their loads overlap."""
    stretch: int
    """The indices that are worth a group. No fewer than `group * batch`, so every group gets some."""
    most_groups: int
    most_indices: int = 1 << 62

    def within(self, max_local_size: int, room: int) -> Layout:
        """The same, in groups that the device can run and that have `room` for so many work-items."""
        return self._replace(group=1 << max(1, min(self.group, max_local_size, room)).bit_length() - 1)

    def with_short_loops(self, iterations: int) -> Layout:
        """The same, for a driver that cuts a work-item's loops short after so many iterations.

        A work-item loops over its indices and over the groups, and each may take a quarter of the iterations.
        Stretches are far shorter while they can be, which leaves room for loops in the user's code.
        """
        quarter = iterations // 4
        stretch = min(self.stretch, self.group * max(self.batch, quarter // 16))
        if stretch == self.stretch:
            return self
        return self._replace(
            stretch=stretch, most_groups=quarter, most_indices=quarter * quarter * self.group
        )


class Plan(NamedTuple):
    code: KernelCode
    """It takes the user's parameters, those for `copied`, the partial results, the result and the size."""
    layout: Layout
    dtype: np.dtype[Any]
    """Of the result."""
    partial_size: int
    use: IndexUse
    is_scan: bool = False
    copied: tuple[int, ...] = ()
    """The buffers that a scan's `store` may change while the other parts still have to read them."""


class Fold:
    """The functions of a reduction or a scan: `xb_map`, `xb_neutral`, `xb_reduce`, and any of a scan's."""

    def __init__(self, texts: Texts, request: Request) -> None:
        self._label, self._parts = texts.label, request.parts
        for part, text in self._parts.items():
            if part != "store" and not any(lexer.tokens(text)):
                raise ArgumentError(f"{self._label} needs an expression as its {part}, not {text!r}")
        self.writer = writer = Writer(texts, self._parts.values(), request.type_name)
        self._kinds: dict[str, str] = {}
        self.accumulator = self._accumulator(request)
        if isinstance(request.neutral, str):
            neutral = self._returning("neutral")
        else:
            neutral = self._constant(request.neutral)
        operands = writer.own("{ xb_type a = xb_a, b = xb_b; $code }", code=self._returning("reduce"))
        self._functions = {
            "map": writer.function("xb_type", "xb_map", "xb_long i", self._returning("map")),
            "neutral": writer.function("xb_type", "xb_neutral", "xb_int xb_unused", neutral, ""),
            "reduce": writer.function("xb_type", "xb_reduce", "xb_type xb_a, xb_type xb_b", operands, "a b"),
        }
        if request.segment is not None:
            starts = f"return !!({quoted('segment', request.segment, ');')}"
            self._functions["segment"] = writer.function("xb_int", "xb_segment", "xb_long i", starts)
        if request.store is not None:
            template = "{ xb_type item = xb_item, before = xb_before; { $code } }"
            body = writer.own(template, code=quoted("store", request.store, ";"))
            more = "xb_long i, xb_type xb_item, xb_type xb_before"
            self._functions["store"] = writer.function("xb_void", "xb_store", more, body, "i item before")

    def parse(self, layout: Layout, helpers: str, more: str, body: str) -> Parsed:
        """The whole source. The kernel takes `more` after the user's parameters, and runs `body`."""
        writer, accumulator = self.writer, self.accumulator
        declarations = accumulator.declarations(writer.own)
        head = writer.own(_BARRIER, call="barrier(CLK_LOCAL_MEM_FENCE);" if layout.group > 1 else "")
        if accumulator.dtype.kind == "c":
            head += writer.own("typedef $real xb_real;", real=ctype(f"f{accumulator.size // 2}"))
        step = layout.group * layout.batch
        size = writer.attribute("reqd_work_group_size", f"({layout.group}, 1, 1)")
        kernel = writer.own(_KERNEL, size=size, params=writer.params, more=more, step=step, body=body)
        code = "".join([*self._functions.values(), helpers, kernel])
        if accumulator.is_users:
            return writer.texts.parse(writer.source(head, declarations + code))
        return writer.texts.parse(writer.source(head + declarations, code))

    def read(self, parsed: Parsed) -> tuple[IndexUse, Mapping[str, tuple[Subscript, ...]]]:
        """Return how the code uses its index, and each part's subscripts. Raise for a mistake in it."""
        names = {part: self.writer.own(f"xb_{part}") for part in self._functions}
        is_complex = self.accumulator.dtype.kind == "c"
        found, unread, mistake = parsed.ask("fold", names, len(self.writer.names), is_complex)
        if mistake:
            file, line, column, cause = mistake
            lines = self._parts.get(file.strip("<>"), "").splitlines()[line - 1 : line]
            raise ArgumentError("\n    ".join([f"{self._label}: {file}:{line}:{column}: {cause}", *lines]))
        parts = {part: restored(each) for part, each in found.items()}
        best = [leader for part in ("map", "segment", "store") for leader in leaders(parts.get(part, ()))]
        return IndexUse(sum(parts.values(), ()), tuple(best), unread=unread), parts

    def _accumulator(self, request: Request) -> Accumulator:
        writer, dtype = self.writer, request.dtype
        if dtype is None:
            return Accumulator.named(request.type_name, writer.declarations.kernel(writer.kernel).params[0])
        plain = [part for part in ("neutral", "map") if part in self._parts and not self._is_braced(part)]
        if plain and (dtype.kind == "c" or dtype.names is not None):
            # The type is the preamble's if the user's values have it, as with pyopencl's `cfloat_t`.
            bodies = {
                part: writer.own("(xb_void)(") + quoted(part, self._parts[part], ");") for part in plain
            }
            functions = [
                writer.function("xb_void", f"xb_{part}", "xb_long i", bodies[part]) for part in plain
            ]
            parsed = writer.texts.parse(writer.source("", "".join(functions)))
            kinds = parsed.ask("kinds", [writer.own(f"xb_{part}") for part in plain])
            self._kinds = dict(zip(plain, kinds, strict=True))
        structs = [kind for kind in self._kinds.values() if kind not in ("", "real")]
        return Accumulator.of_struct(structs[0], dtype) if structs else Accumulator.of(dtype)

    def _is_braced(self, part: str) -> bool:
        return next(lexer.tokens(self._parts[part])).text == "{"

    def _returning(self, part: str) -> str:
        """A statement that returns the user's expression as an accumulator."""
        if self._kinds.get(part) == "real" and self.accumulator.dtype.kind == "c":
            return self.writer.own(_FROM_REAL, text=quoted(part, self._parts[part], ")"))
        start = self.writer.own("return (xb_type)" if self._is_braced(part) else "return")
        return start + quoted(part, self._parts[part], ";")

    def _constant(self, neutral: object) -> str:
        try:
            data = self.accumulator.to_bytes(neutral)
        except ValueError as error:
            raise ArgumentError(
                f"{self._label} accumulates in {self.accumulator.dtype}, so its neutral can't be "
                f"{describe(neutral)}: {error}"
            ) from None
        # Some compilers crash on a wide number that is put together from bytes.
        width = math.gcd(len(data), 4)
        words = [str(word) for word in np.frombuffer(data, f"u{width}")]
        word = self.writer.own({1: "xb_byte", 2: "xb_ushort", 4: "xb_uint"}[width])
        return self.writer.own(_FROM_WORDS, word=word, size=len(words), data=", ".join(words))


def _plain(label: str, value: object) -> object:
    """A neutral as Python's numbers and tuples."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return tuple(_plain(label, each) for each in value)
    if not isinstance(value, numbers.Number):
        raise ArgumentError(f"{label} takes OpenCL C text or numbers as its neutral, not {describe(value)}")
    return value
