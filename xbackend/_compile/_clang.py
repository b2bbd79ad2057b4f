"""Parses OpenCL C with libclang. Only a cache miss imports this module."""

from __future__ import annotations

import bisect
import ctypes
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from clang import cindex

from .._base.errors import BuildError

Cursor: TypeAlias = Any
Type: TypeAlias = Any

# What drivers declare in a header that libclang's wheel lacks.
_TYPES = "".join(
    [
        "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n",
        *(f"typedef unsigned {name} u{name};" for name in ("char", "short", "int", "long")),
        "typedef ulong size_t, uintptr_t; typedef long ptrdiff_t, intptr_t; typedef uint cl_mem_fence_flags;",
        "typedef enum memory_order { memory_order_relaxed } memory_order;",
        "typedef enum memory_scope { memory_scope_work_item } memory_scope;",
        *(
            f"typedef {name} {name}{lanes} __attribute__((ext_vector_type({lanes})));"
            for name in re.findall(r"\w+", "char uchar short ushort int uint long ulong half float double")
            for lanes in (2, 3, 4, 8, 16)
        ),
        "\n#define __kernel_exec(n, t) kernel __attribute__((work_group_size_hint(n, 1, 1)))\n",
        "#define kernel_exec __kernel_exec\n",
    ]
)
# Newer drivers have these whichever version is asked for.
_ATOMICS = "".join(f"typedef {t} atomic_{t};" for t in ("int", "uint", "long", "ulong", "float", "double"))
_ARGUMENTS = (
    *("-x", "cl", "-target", "spir64", "-cl-no-stdinc", "-nostdinc", "-undef"),
    *("-w", "-ferror-limit=0", "-fno-spell-checking", "-fbracket-depth=1024"),
)
_TERSE_OUTPUT = 17


class Dialect(NamedTuple):
    """What a text is parsed under."""

    options: Sequence[str]
    """The driver's."""
    driver_macros: str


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
    ) -> None:
        versions = [o.upper()[8:] for o in dialect.options if re.fullmatch(r"(?i)-cl-std=CL[23]\.0", o)]
        arguments = [*_ARGUMENTS, f"-cl-std={versions[-1] if versions else 'CL1.2'}"]
        arguments += [f"-I{folder}" for folder in include_dirs]
        arguments += ["-Xclang", "-fdeclare-opencl-builtins"] * builtins
        prelude = f"{_TYPES}{'' if versions else _ATOMICS}\n{dialect.driver_macros}\n"
        self.text, self.name = text, name
        self.offsets = Offsets(text, len(prelude.encode()))
        try:
            self.native = _index().parse(
                name,
                arguments,
                [(name, (prelude + text).encode()), *((p, t.encode()) for p, t in headers.items())],
                0 if bodies else cindex.TranslationUnit.PARSE_SKIP_FUNCTION_BODIES,
            )
        except cindex.TranslationUnitLoadError:
            raise BuildError(f"libclang could not parse {name}") from None

    def declarations(self) -> list[tuple[int, int, Cursor]]:
        """The start, end and cursor of what the text declares at file scope."""
        cursors = list(self.native.cursor.get_children())
        first = bisect.bisect_left(cursors, 0, key=lambda cursor: self.extent(cursor)[0])  # after the prelude
        return [(*self.extent(cursor), cursor) for cursor in cursors[first:]]

    def extent(self, cursor: Cursor) -> tuple[int, int]:
        extent = cursor.extent
        return self.offsets(extent.start.offset), self.offsets(extent.end.offset)

    def errors(self) -> list[str]:
        """As a compiler prints them. libclang's own objects would not outlive the unit."""
        errors = (each for each in self.native.diagnostics if each.severity >= cindex.Diagnostic.Error)
        return [f"{_place(each.location)}: error: {each.spelling}" for each in errors]


class Offsets:
    """Converts libclang's offsets, which count bytes, into positions in a str."""

    def __init__(self, text: str, skipped: int = 0) -> None:
        self._skipped = skipped
        encoded = b"" if text.isascii() else text.encode()
        self._continuations = [found.start() for found in re.finditer(rb"[\x80-\xbf]", encoded)]

    def __call__(self, offset: int) -> int:
        offset -= self._skipped
        return offset - bisect.bisect_left(self._continuations, offset)


def printed(cursor: Cursor) -> str:
    """A declaration as C, with macros expanded, attributes evaluated and no body."""
    library = _library()
    policy = library.clang_getCursorPrintingPolicy(cursor)
    library.clang_PrintingPolicy_setProperty(policy, _TERSE_OUTPUT, 1)
    text: str = library.clang_getCursorPrettyPrinted(cursor, policy)
    library.clang_PrintingPolicy_dispose(policy)
    return text


def is_invalid(cursor: Cursor) -> bool:
    return bool(_library().clang_isInvalidDeclaration(cursor))


def without_atomic(type_: Type) -> Type:
    inner = _library().clang_Type_getValueType(type_)
    inner._tu = type_.translation_unit
    return type_ if inner.kind == cindex.TypeKind.INVALID else inner


def _place(location: Any) -> str:
    """The file, line and column, as `#line` directives have them."""
    file, line, column = cindex._CXString(), ctypes.c_uint(), ctypes.c_uint()
    _library().clang_getPresumedLocation(location, *map(ctypes.byref, (file, line, column)))
    return f"{cindex._CXString.from_result(file)}:{line.value}:{column.value}"


@functools.cache
def _index() -> Any:
    library = _library()
    index = cindex.Index.create()
    library.clang_toggleCrashRecovery(0)  # it has just taken over the crash signals of the whole process
    return index


@functools.cache
def _library() -> Any:
    """libclang, with the functions that its Python module leaves out."""
    try:
        cindex.conf.lib  # noqa: B018
        library = cindex.conf.get_cindex_library()
    except cindex.LibclangError as error:
        raise BuildError(f"libclang reads the signatures of kernels, and can't be loaded: {error}") from error
    pointer = ctypes.c_void_p
    for name, result, *parameters in (
        ("getCursorPrintingPolicy", pointer, cindex.Cursor),
        ("PrintingPolicy_setProperty", None, pointer, ctypes.c_int, ctypes.c_uint),
        ("PrintingPolicy_dispose", None, pointer),
        ("getCursorPrettyPrinted", cindex._CXString, cindex.Cursor, pointer),
        ("getPresumedLocation", None, cindex.SourceLocation, pointer, pointer, pointer),
        ("isInvalidDeclaration", ctypes.c_uint, cindex.Cursor),
        ("Type_getValueType", cindex.Type, cindex.Type),
        ("toggleCrashRecovery", None, ctypes.c_uint),
    ):
        function = getattr(library, f"clang_{name}")
        function.restype, function.argtypes = result, parameters
    library.clang_getCursorPrettyPrinted.errcheck = cindex._CXString.from_result
    return library
