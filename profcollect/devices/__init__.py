"""Finding GPUs, and reading their sensors and peaks."""
