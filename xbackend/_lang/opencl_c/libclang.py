"""Loads libclang, with the functions that its Python module leaves out."""

from __future__ import annotations

import ctypes
import functools
import re
from typing import Any

from clang import cindex

from ..._base.errors import BuildError

MAJOR_VERSION = 18
"""Structs are passed by value and private parts of the module are used, so no other will do."""


@functools.cache
def index() -> Any:
    loaded = library()
    created = cindex.Index.create()
    loaded.clang_toggleCrashRecovery(0)  # it has just taken over the crash signals of the whole process
    return created


@functools.cache
def library() -> Any:
    try:
        loaded = cindex.conf.get_cindex_library()
        _check_version(loaded)
        cindex.conf.lib  # noqa: B018
        _declare(loaded)
    except (cindex.LibclangError, AttributeError) as error:
        raise BuildError(
            f"libclang reads the signatures of kernels, and can't be loaded: {error}\n"
            f"Install the package libclang=={MAJOR_VERSION}.*, and no other that provides the module `clang`"
        ) from error
    return loaded


def _check_version(loaded: Any) -> None:
    """Use nothing of the Python module, which may be of yet another version."""

    class String(ctypes.Structure):
        _fields_ = (("data", ctypes.c_void_p), ("flags", ctypes.c_uint))

    loaded.clang_getClangVersion.restype, loaded.clang_getCString.restype = String, ctypes.c_char_p
    loaded.clang_getCString.argtypes = (String,)
    text = loaded.clang_getCString(loaded.clang_getClangVersion()).decode(errors="replace")
    if not re.search(rf"version {MAJOR_VERSION}\.", text):
        raise cindex.LibclangError(f"{cindex.conf.get_filename()} is {text}")


def _declare(loaded: Any) -> None:
    class Ranges(ctypes.Structure):
        _fields_ = (("count", ctypes.c_uint), ("ranges", ctypes.POINTER(cindex.SourceRange)))

    pointer = ctypes.c_void_p
    for name, result, *parameters in (
        ("getCursorPrintingPolicy", pointer, cindex.Cursor),
        ("PrintingPolicy_setProperty", None, pointer, ctypes.c_int, ctypes.c_uint),
        ("PrintingPolicy_dispose", None, pointer),
        ("getCursorPrettyPrinted", cindex._CXString, cindex.Cursor, pointer),
        ("getPresumedLocation", None, cindex.SourceLocation, pointer, pointer, pointer),
        ("getAllSkippedRanges", ctypes.POINTER(Ranges), cindex.TranslationUnit),
        ("disposeSourceRangeList", None, ctypes.POINTER(Ranges)),
        ("isInvalidDeclaration", ctypes.c_uint, cindex.Cursor),
        ("Type_getValueType", cindex.Type, cindex.Type),
        ("getCursorBinaryOperatorKind", ctypes.c_int, cindex.Cursor),
        ("getBinaryOperatorKindSpelling", cindex._CXString, ctypes.c_int),
        ("getCursorUnaryOperatorKind", ctypes.c_int, cindex.Cursor),
        ("getUnaryOperatorKindSpelling", cindex._CXString, ctypes.c_int),
        ("Cursor_Evaluate", pointer, cindex.Cursor),
        ("EvalResult_getKind", ctypes.c_int, pointer),
        ("EvalResult_getAsLongLong", ctypes.c_longlong, pointer),
        ("EvalResult_getAsDouble", ctypes.c_double, pointer),
        ("EvalResult_dispose", None, pointer),
        ("toggleCrashRecovery", None, ctypes.c_uint),
    ):
        function = getattr(loaded, f"clang_{name}")
        function.restype, function.argtypes = result, parameters
    loaded.clang_getCursorPrettyPrinted.errcheck = cindex._CXString.from_result
