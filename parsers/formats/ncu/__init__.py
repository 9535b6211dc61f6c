"""The files that ncu writes."""
