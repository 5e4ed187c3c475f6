"""Looking after a store for years: migrating, copying, checking, pruning and measuring it."""
