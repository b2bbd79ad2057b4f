"""Keeps kernels with images clear of a fault in Intel's CPU compiler (2026.2).

Where a loop has a barrier, it loses a work-item's negated value from before the loop. Sources seldom have
one, but contracting `s - y * w` makes it, and back-projections are written so. Beside sampling, the fused
operation gains next to nothing.
"""

from __future__ import annotations

from .parsed import ParsedSource

# Only that compiler has the extension.
_NO_CONTRACTION = "#ifdef cl_intel_vec_len_hint\n#pragma OPENCL FP_CONTRACT OFF\n#endif\n"


def avoided(text: str, parsed: ParsedSource) -> str:
    """`text` is cut or made from the parsed's."""
    if "barrier" in text and any(
        kernel.name in text and any(param.image_ndim for param in kernel.params)
        for kernel in parsed.kernels.values()
    ):
        return _NO_CONTRACTION + text
    return text
