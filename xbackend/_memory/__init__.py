"""Regions of memory, what they are stored in, and the pools that they come from."""
