"""Jobs over a data set: batches, shards, workers, resuming, caching and checks."""
