"""A run as tables on the terminal."""
