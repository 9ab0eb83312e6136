"""A GAN's networks, their files, and sampling from them."""
