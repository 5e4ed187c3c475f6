"""Encrypting content with keys that are kept in a database of their own."""
