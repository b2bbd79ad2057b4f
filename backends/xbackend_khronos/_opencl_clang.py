"""Calls intel/opencl-clang. A child process loads this file alone, so it uses only the standard library."""

import ctypes

# The virtual methods of `IOCLFEBinaryResult`, by their places in its table.
_SIZE, _DATA, _LOG, _RELEASE = 0, 1, 4, 5


class Library:
    def __init__(self, path: str) -> None:
        self._compile = ctypes.CDLL(path).Compile

    def compile(self, source: str, options: str, extra: str) -> tuple[bytes, str]:
        """Return the module, which is empty after an error, and the log."""
        result, no_headers = ctypes.c_void_p(), (None, 0, None, None, ctypes.c_size_t(0))
        code = self._compile(
            source.encode(), *no_headers, options.encode(), extra.encode(), b"300", ctypes.byref(result)
        )
        if not result:
            return b"", f"opencl-clang refused the options {options} with the error {code}"
        table = ctypes.cast(result, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
        size, data, log = (
            ctypes.CFUNCTYPE(kind, ctypes.c_void_p)(table[place])(result)
            for place, kind in ((_SIZE, ctypes.c_size_t), (_DATA, ctypes.c_void_p), (_LOG, ctypes.c_char_p))
        )
        module = b"" if code else ctypes.string_at(data, size)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(table[_RELEASE])(result)
        return module, (log or b"").decode(errors="replace")
