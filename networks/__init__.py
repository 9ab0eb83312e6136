"""Front ends, generators, discriminators and the model file."""
