"""Value types, errors, mergeable statistics and the k-means loop. No files, no Dagster."""
