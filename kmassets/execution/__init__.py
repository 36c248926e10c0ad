"""Where work runs and what it may use: devices, progress, and the local and Ray executors."""
