"""Maintenance of a store: migrating, copying, checking, pruning and measuring it."""
