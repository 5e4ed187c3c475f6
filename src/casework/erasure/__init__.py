"""Erasing for good: what goes, what a legal hold keeps, and the receipt that stays."""
