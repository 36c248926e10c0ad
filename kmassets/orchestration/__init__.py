"""Dagster assets, partitions, IO managers, resources and schedules: thin adapters over the stages."""
