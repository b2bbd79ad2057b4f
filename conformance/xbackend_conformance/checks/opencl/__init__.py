"""Conformance checks for what only OpenCL has. They call its C API through the class `OpenCL`."""
