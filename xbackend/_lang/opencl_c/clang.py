"""Parses OpenCL C with libclang. Only a cache miss imports this module."""

from __future__ import annotations

import bisect
import ctypes
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from clang import cindex

from ..._base.errors import BuildError
from . import standard
from .libclang import index, library
from .parsed import Dialect as Dialect

Cursor: TypeAlias = Any
Type: TypeAlias = Any

_ARGUMENTS = (
    *("-x", "cl", "-target", "spir64", "-cl-no-stdinc", "-nostdinc", "-undef"),
    *("-Wno-everything", "-Wundef", "-ferror-limit=0", "-fno-spell-checking", "-fbracket-depth=1024"),
)
_PASSED_ON = ("-cl-single-precision-constant",)  # the driver's options that change a type
# What libclang defines even under -undef, and the driver may define otherwise.
_FORGET = "".join(
    f"#undef {name}\n"
    for name in (
        *standard.OF_THE_DEVICE,
        "__STDC__",
        "__STDC_VERSION__",
        "__STDC_HOSTED__",
        "CL_VERSION_2_0",
    )
)
_TERSE_OUTPUT = 17
_CONTINUE, _RECURSE = 1, 2  # what a visitor returns
_UNKNOWN_NAME = re.compile(
    r"(?:use of undeclared identifier |unknown type name |function-like macro )?'(\w+)'"
    r"(?: is not defined(?:, evaluates to 0)?)?"
)


class Inclusion(NamedTuple):
    path: str
    depth: int
    """1 for a header that the text itself includes."""
    offset: int
    """Where the directive is, in bytes of the file that has it."""
    includer: str
    line: int
    """With `includer`, the place of `offset` as `#line` directives have it."""


class Message(NamedTuple):
    text: str
    is_error: bool
    path: str
    offset: int
    place: str

    @property
    def unknown_name(self) -> str:
        """The name that clang has no declaration or macro for, if that is what the message says."""
        return found[1] if (found := _UNKNOWN_NAME.fullmatch(self.text)) else ""

    def __str__(self) -> str:
        return f"{self.place}: error: {self.text}"


class Unit:
    """A parsed text. Built-in functions are undeclared, and so errors, unless `builtins` is set.

    That leaves declarations and the extents of bodies intact, and is several times faster.
    """

    def __init__(
        self,
        text: str,
        dialect: Dialect,
        *,
        name: str = "<source>",
        headers: Mapping[str, str] = {},
        include_dirs: Sequence[str] = (),
        bodies: bool = True,
        builtins: bool = False,
        standard_macros: bool = True,
        traced: bool = False,
    ) -> None:
        """Only a unit that is `traced` can answer `skipped`."""
        version, macros = standard.version(dialect.options), dialect.driver_macros
        arguments = [*_ARGUMENTS, f"-cl-std=CL{max(1.2, min(3.0, version / 100))}"]
        arguments += [option for option in dialect.options if option in _PASSED_ON]
        for feature in standard.FEATURES:
            if f"#undef {feature}\n" in macros and f"#define {feature} " not in macros:
                arguments += ["-Xclang", f"-cl-ext=-{feature}"]
        arguments += [f"-I{folder}" for folder in include_dirs]
        arguments += ["-Xclang", "-fdeclare-opencl-builtins"] * builtins
        ours = standard.definitions(version) * standard_macros + standard.built_in_functions() * builtins
        prelude = f"{standard.types(version)}{_FORGET}{ours}{macros}\n"
        self.text, self.name = text, name
        self.offsets = Offsets(text, len(prelude.encode()))
        flags = cindex.TranslationUnit
        try:
            self.native = index().parse(
                name,
                arguments,
                [(name, (prelude + text).encode()), *((p, t.encode()) for p, t in headers.items())],
                flags.PARSE_SKIP_FUNCTION_BODIES * (not bodies)
                | flags.PARSE_DETAILED_PROCESSING_RECORD * traced,
            )
        except cindex.TranslationUnitLoadError:
            raise BuildError(f"libclang could not parse {name}") from None

    def declarations(self) -> list[tuple[int, int, Cursor]]:
        """Return the start, end and cursor of what the text declares at file scope."""
        cursors = below(self.native.cursor, recurse=False)
        first = bisect.bisect_left(cursors, 0, key=lambda cursor: self.extent(cursor)[0])  # after the prelude
        return [(*self.extent(cursor), cursor) for cursor in cursors[first:]]

    def extent(self, cursor: Cursor) -> tuple[int, int]:
        extent = cursor.extent
        return self.offsets(extent.start.offset), self.offsets(extent.end.offset)

    def messages(self) -> list[Message]:
        """Return the errors, and the warnings about undefined macros."""
        return [
            Message(
                each.spelling,
                each.severity >= cindex.Diagnostic.Error,
                at.file.name if at.file else "",
                at.offset,
                "{}:{}:{}".format(*presumed(at)),
            )
            for each in self.native.diagnostics
            for at in [each.location]
        ]

    def skipped(self) -> list[tuple[int, int]]:
        """Return what conditions left out, in the order of reading, as byte offsets in each file."""
        found = library().clang_getAllSkippedRanges(self.native)
        ranges = found.contents.ranges[: found.contents.count]
        offsets = [(each.start.offset, each.end.offset) for each in ranges]
        library().clang_disposeSourceRangeList(found)
        return offsets

    def inclusions(self) -> list[Inclusion]:
        """Return the headers that were entered, in the order of reading."""
        found = []

        def visit(file: Any, stack: Any, depth: int, _: object) -> None:
            if depth:  # the stack lasts only for this call
                found.append(
                    Inclusion(cindex.File(file).name, depth, stack[0].offset, *presumed(stack[0])[:2])
                )

        visitor = cindex.callbacks["translation_unit_includes"](visit)
        cindex.conf.lib.clang_getInclusions(self.native, visitor, None)
        return found


class Offsets:
    """Converts libclang's offsets, which count bytes, into positions in a str."""

    def __init__(self, text: str, skipped: int = 0) -> None:
        self._skipped = skipped
        encoded = b"" if text.isascii() else text.encode()
        self._continuations = [found.start() for found in re.finditer(rb"[\x80-\xbf]", encoded)]

    def __call__(self, offset: int) -> int:
        offset -= self._skipped
        return offset - bisect.bisect_left(self._continuations, offset)


def below(cursor: Cursor, recurse: bool) -> list[Cursor]:
    """Return a cursor's children or all of its descendants, several times faster than `get_children`."""
    found, unit, reply = [], cursor.translation_unit, _RECURSE if recurse else _CONTINUE

    def visit(child: Cursor, parent: Cursor, _: object) -> int:
        child._tu = unit  # it must outlive its cursors
        found.append(child)
        return reply

    cindex.conf.lib.clang_visitChildren(cursor, cindex.callbacks["cursor_visit"](visit), None)
    return found


def printed(cursor: Cursor) -> str:
    """Return a declaration as C, without its body, with macros expanded and attributes evaluated."""
    policy = library().clang_getCursorPrintingPolicy(cursor)
    library().clang_PrintingPolicy_setProperty(policy, _TERSE_OUTPUT, True)
    text: str = library().clang_getCursorPrettyPrinted(cursor, policy)
    library().clang_PrintingPolicy_dispose(policy)
    return text


def is_invalid(cursor: Cursor) -> bool:
    return bool(library().clang_isInvalidDeclaration(cursor))


def without_atomic(type_: Type) -> Type:
    inner = library().clang_Type_getValueType(type_)
    inner._tu = type_.translation_unit
    return type_ if inner.kind == cindex.TypeKind.INVALID else inner


def presumed(location: Any) -> tuple[str, int, int]:
    """Return the file, line and column, as `#line` directives have them."""
    file, line, column = cindex._CXString(), ctypes.c_uint(), ctypes.c_uint()
    library().clang_getPresumedLocation(location, *map(ctypes.byref, (file, line, column)))
    return cindex._CXString.from_result(file), line.value, column.value
