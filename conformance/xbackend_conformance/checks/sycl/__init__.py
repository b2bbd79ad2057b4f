"""Driver checks of what only SYCL has. Importing them loads no driver."""
