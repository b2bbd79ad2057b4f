"""The OpenCL plugin, on pyopencl. Importing it loads no driver."""

from ._backend import OpenCLBackend

__all__ = ["OpenCLBackend"]
