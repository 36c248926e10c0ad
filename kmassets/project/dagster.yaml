telemetry:
  enabled: false

# No form that asks for an e-mail address.
nux:
  enabled: false

# How many ranks of a backfill run at once. They divide the default threads and memory between them.
concurrency:
  runs:
    max_concurrent_runs: 2

# Keeps the history of runs safe on a network disk, and in a folder of any name.
instance_class:
  module: kmassets.orchestration.databases
  class: ProjectInstance
