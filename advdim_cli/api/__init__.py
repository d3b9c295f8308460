"""A function for each command, over models and arrays in memory or the files that name them."""
