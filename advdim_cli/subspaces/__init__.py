"""Families of subspaces, and the recipes that draw them for each sample."""
