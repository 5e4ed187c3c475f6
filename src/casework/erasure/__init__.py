"""Permanent erasure, the legal holds that block it, and the receipts that record it."""
