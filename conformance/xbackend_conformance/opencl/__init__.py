"""OpenCL's C API for the checks that call it, and the C programs that reproduce their failures."""

BACKEND = "opencl"
"""The backend whose devices these calls can be made on."""
