"""Orders, submits and retires commands. It knows nothing of the public classes; see docs/architecture.md."""
