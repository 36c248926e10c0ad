"""The one k-means loop. docs/fitting.md explains the method."""
