"""What needs no torch: user errors, atomic files, the cache, pictures and data sets."""
