"""Checks of the rules of the library, made through its public API."""
