"""Data re-uploading circuits and their simulators. Knows nothing of GANs."""
