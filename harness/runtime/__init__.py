"""Carries a planner's rounds to the workers, and their measurements to the journal."""
