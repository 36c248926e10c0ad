"""The executor of a Ray cluster: work goes to the nodes that can reach its files, and frames stay where they are."""
