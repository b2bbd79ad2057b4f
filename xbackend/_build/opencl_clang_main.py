"""A script that serves intel/opencl-clang's `Compile`. It needs only the standard library, so it starts fast.

The library gets a process of its own because it crashes, or calls `exit`, on what SPIR-V can't express.
The arguments are its path, and the idle seconds after which to end. Requests and replies are marshalled.
"""

import ctypes
import marshal
import os
import select
import sys

# The virtual methods of `IOCLFEBinaryResult`, by their places in its table.
_SIZE, _DATA, _LOG, _RELEASE = 0, 1, 4, 5


def _compile(library: ctypes.CDLL, source: bytes, options: bytes, extra: bytes) -> tuple[bytes, bytes]:
    """The module, which is empty after an error, and the log."""
    result, nothing = ctypes.c_void_p(), ctypes.c_size_t(0)
    code = library.Compile(source, None, 0, None, None, nothing, options, extra, b"300", ctypes.byref(result))
    if not result:
        return b"", b"opencl-clang refused the options %s with the error %d" % (options, code)
    table = ctypes.cast(result, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
    size, data, log = (
        ctypes.CFUNCTYPE(kind, ctypes.c_void_p)(table[place])(result)
        for place, kind in ((_SIZE, ctypes.c_size_t), (_DATA, ctypes.c_void_p), (_LOG, ctypes.c_char_p))
    )
    module = b"" if code else ctypes.string_at(data, size)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(table[_RELEASE])(result)
    return module, log or b""


def _serve(path: str, idle: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    library = ctypes.CDLL(path)
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        replies.write(marshal.dumps(_compile(library, *marshal.load(requests))))
        replies.flush()
        if not select.select([requests], [], [], float(idle))[0]:
            break
    os._exit(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
