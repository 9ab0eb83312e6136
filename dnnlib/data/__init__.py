"""Sets of pictures: their formats, classes and prepared pixels."""
