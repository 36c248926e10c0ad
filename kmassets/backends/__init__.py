"""Ways to find the nearest centroids of rows, and their sums and counts."""
