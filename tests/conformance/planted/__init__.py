"""Faults planted in a wrapper around a real plugin. Run with `python -m planted.hunt SELECTOR`."""
