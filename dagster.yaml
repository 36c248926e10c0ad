telemetry:
  enabled: false

# No form that asks for an e-mail address.
nux:
  enabled: false

# How many ranks of a backfill run at once. Each takes the threads and memory that [compute] allows.
concurrency:
  runs:
    max_concurrent_runs: 2
