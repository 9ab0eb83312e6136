"""The models that fit one picture or sound."""
