"""The CUDA plugin, on cuda.bindings. Importing it loads no driver."""
