"""Fitting one picture or sound."""
