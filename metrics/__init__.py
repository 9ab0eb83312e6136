"""The place for measures of generated pictures and fitted signals."""
