"""One typed record a file kind; the only place that knows the HDF5 layout."""
