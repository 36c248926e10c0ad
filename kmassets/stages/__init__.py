"""Features, statistics, fit and label. A stage takes results and settings, and gives the ``Work`` for its result."""
