"""Searches over an objective and a region. They know no files, norms or families."""
