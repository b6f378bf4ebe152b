"""The errors of a fill: their size in each gap, and how they go together."""
