"""Features, CMVN, fit and label, as plain functions."""
