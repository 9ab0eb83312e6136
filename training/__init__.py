"""Training loops and what they need: losses, augmentation, presets and run folders."""
