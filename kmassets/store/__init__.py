"""Outputs on disk: atomic writes, locks, receipts, and the rule on overwriting."""
