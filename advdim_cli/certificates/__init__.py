"""Proofs that no small perturbation in a subspace fools a model."""
