"""Workflows written as data. Only `records` and `launching` import without the extra."""
