"""The stages on a Ray cluster: which node can reach which shard, and how shards travel there without their frames."""
