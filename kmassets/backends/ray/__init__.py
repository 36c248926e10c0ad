"""Work on the nodes of a Ray cluster, each of which runs a CPU or GPU backend. docs/ray.md describes it."""
