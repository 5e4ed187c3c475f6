"""Agents' memories, with their versions, sources, purposes and expiry."""
