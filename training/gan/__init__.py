"""Training a GAN. `launch.py` prepares a run, `loop.py` runs it, and `step.py` is one step."""
