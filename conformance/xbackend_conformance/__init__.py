"""The conformance suite. Its interface is the command line: see docs/conformance.md."""
