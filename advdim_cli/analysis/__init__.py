"""Curves, intervals and the scaling law."""
