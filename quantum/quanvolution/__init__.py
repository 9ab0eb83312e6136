"""The quanvolution: a fixed random circuit in the place of a convolution."""

MAX_LAYERS = 64
