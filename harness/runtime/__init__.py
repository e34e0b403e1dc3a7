"""Carries a plan's rounds to the workers, and their measurements to the journal."""
