"""Checks of a driver, made through the plugin interface with no core in between."""
