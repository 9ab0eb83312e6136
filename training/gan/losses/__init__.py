"""The built-in losses. Each file here registers the loss of its own name."""
