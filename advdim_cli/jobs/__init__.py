"""Work that can be cached, resumed and shared between processes."""
