"""Django's migrations of the two tables."""
