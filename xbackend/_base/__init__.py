"""Errors, plain values and threads. It imports nothing else of the core."""
