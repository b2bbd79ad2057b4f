"""The counters of a context's builds. They are here so that importing them loads no compiler."""

from __future__ import annotations

from typing import NamedTuple


class BuildStats(NamedTuple):
    """What a context has compiled, and what it has found in the disk cache."""

    builds: int = 0
    """Programs that the driver compiled: one for a kernel's first use, or for a batch of `build()`."""
    kernels: int = 0
    """The kernels that those builds were asked for."""
    worker_builds: int = 0
    """How many of the builds ran in worker processes."""
    failures: int = 0
    """Kernels that did not compile."""
    cache_hits: int = 0
    """Binaries loaded from the disk cache."""
    parses: int = 0
    """Sources whose signatures were read."""
    signature_hits: int = 0
    """Sources whose signatures came from the disk cache."""
    probes: int = 0
    """Times that the driver was asked which macros it defines."""
    translations: int = 0
    """Sources that were made SPIR-V, for a device that takes nothing else."""
    translation_hits: int = 0
    """Such modules that came from the disk cache."""
