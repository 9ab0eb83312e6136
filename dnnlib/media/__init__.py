"""Single pictures, films, sounds and figures."""
