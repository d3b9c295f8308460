"""Searches over an objective and a threat model. They know no files, norms or families."""
