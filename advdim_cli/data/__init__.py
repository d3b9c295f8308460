"""Data sets and the box that their values lie in."""
