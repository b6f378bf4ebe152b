"""The readers and writers of array formats."""
