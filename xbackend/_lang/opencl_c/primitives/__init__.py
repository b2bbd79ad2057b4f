"""Writes the kernels of `Context.elementwise`, `Context.reduction` and `Context.scan`.

Each piece of the user's text becomes a function, which the kernel calls. The modules `questions`, `accesses`,
`indices` and `conversions` read those functions' syntax trees, and are imported only on a cache miss.
"""
