"""Searching for the subspaces in which a model is easiest to fool."""
