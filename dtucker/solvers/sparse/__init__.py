"""The default method for listed entries that are too thin for sub-grids to hold anything."""
