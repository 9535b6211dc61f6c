"""The files that nsys writes."""
