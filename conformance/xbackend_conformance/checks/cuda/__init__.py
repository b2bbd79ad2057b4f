"""Driver checks of what only CUDA has. Importing them loads no driver."""
