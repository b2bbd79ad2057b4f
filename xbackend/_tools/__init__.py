"""The command line, the doctor and the pytest plugin."""
