"""Reads, rewrites and generates OpenCL C."""
