"""Subspace recipes, grids, random streams and step sizes."""
