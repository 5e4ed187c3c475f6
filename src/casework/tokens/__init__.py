"""Bearer tokens for the HTTP API and the console."""
