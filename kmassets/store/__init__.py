"""Atomic writes, receipts and locks."""
