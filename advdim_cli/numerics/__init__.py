"""Grids, norms as measures, broadcasting, random streams and step sizes, in NumPy."""
