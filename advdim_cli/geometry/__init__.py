"""Norms and subspaces as operators on tensors."""
