"""Whether a codebook is good: evaluation, sweeps and the report."""
