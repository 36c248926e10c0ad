"""For ``dagster asset materialize -m kmassets.definitions``: a range of ranks is one run."""

from kmassets.orchestration.build import own_location

defs = own_location(run_per_rank=False)
