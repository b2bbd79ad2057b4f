"""The SYCL plugin, on dpctl. Importing it loads no driver."""

from ._backend import SyclBackend

__all__ = ["SyclBackend"]
