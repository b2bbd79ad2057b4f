"""The CUDA plugin, on cuda.bindings. Importing it loads no driver."""

from ._backend import CudaBackend

__all__ = ["CudaBackend"]
