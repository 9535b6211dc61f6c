"""Goes once the last importers have moved to load.py."""

from profcollect.spec.load import locate, studies_folder

__all__ = ["locate", "studies_folder"]
