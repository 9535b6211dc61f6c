"""The files that rocprof writes."""
