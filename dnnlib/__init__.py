"""What needs no torch: user errors, atomic files, pictures and data sets."""
