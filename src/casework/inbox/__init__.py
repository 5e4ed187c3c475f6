"""The record of accepted requests, which every door shares, and the doors that need no server."""
