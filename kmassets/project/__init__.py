"""A folder whose outputs are kept up to date: its settings, its graph, re-clustering and checks."""
