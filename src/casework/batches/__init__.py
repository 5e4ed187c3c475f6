"""Batches: one workflow over a stream of keyed items, one run each."""
