"""The script that a build worker runs. It can import xbackend only once it has the parent's `sys.path`."""

import os
import pickle
import sys

if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "wb")  # drivers print, so replies get a descriptor of their own
    os.dup2(2, 1)
    sys.path[:], *arguments = pickle.load(sys.stdin.buffer)
    from xbackend._build.worker import serve

    serve(replies, *arguments)
