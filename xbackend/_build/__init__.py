"""Turns sources into kernels. See docs/kernels.md.

A `Recipe` (text, defines, folders, options) is read into an `Outline`: one text with its includes in place
and its conditions decided, the signatures, and where each function lies. A `Module` cuts from it the text
that some kernels need, and the `Builder` has that compiled: from the disk cache, on a thread, or in a worker
process.
"""
