"""Feature networks, their weights and their resizing."""
