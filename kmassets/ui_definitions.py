"""For ``workspace.yaml``: a backfill is one run for each rank."""

from kmassets.orchestration.build import own_location

defs = own_location(run_per_rank=True)
