"""Runs checks in worker processes, and gives each its verdict."""
