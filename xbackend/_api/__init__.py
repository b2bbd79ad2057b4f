"""The public classes, one to a module."""
