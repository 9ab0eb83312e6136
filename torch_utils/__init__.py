"""Devices, coordinate grids, pixels and resampling."""
