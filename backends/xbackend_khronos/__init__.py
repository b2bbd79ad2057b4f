"""What the OpenCL and SYCL plugins share: the ICD loader, and what is known about the drivers behind it.

Importing it loads no driver.
"""
