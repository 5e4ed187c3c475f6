"""Deduplicates incoming requests: idempotency keys, webhooks and Trust Task documents."""
