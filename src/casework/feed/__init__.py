"""A tenant's changes, in one order, for other systems to follow."""
