"""The checks that apply to every backend, by level."""
