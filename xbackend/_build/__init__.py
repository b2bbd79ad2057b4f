"""Turns sources into kernels. See docs/kernels.md.

A `Source` (text, defines, folders and options) is read into a `ParsedSource`. That has one text with its
includes in place and its conditions decided, the kernels' signatures, and where each function lies. A
`Module` cuts from it the text that some kernels need. The `Builder` gets that text compiled: from the disk
cache, on a thread, or in a worker process.
"""
