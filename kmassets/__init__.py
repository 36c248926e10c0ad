"""Speech to discrete units: features, CMVN, k-means codebooks and exact labels."""
