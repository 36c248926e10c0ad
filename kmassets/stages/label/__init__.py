"""Label files from shards and a codebook."""
