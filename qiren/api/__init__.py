"""The public objects and functions, which `qiren` itself offers by name."""
