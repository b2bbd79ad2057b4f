"""Reads and rewrites kernels: text or a module goes in, and signatures and rewritten text come out."""
