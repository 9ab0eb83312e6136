"""Simulators of the re-uploading circuit. `choice.py` says which runs when."""
