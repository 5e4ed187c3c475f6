"""Workflows written as data. `records` and `launching` can be imported without the extra."""
