"""The convolutional autoencoder, whose first layer is a circuit or a control."""
