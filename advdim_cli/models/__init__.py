"""Architectures, loading, and the classifier that attacks see."""
