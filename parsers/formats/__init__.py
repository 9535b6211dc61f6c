"""One reader per profiler format."""
