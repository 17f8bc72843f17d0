"""Inside one hospital: its shard, local training, memory and scoring."""
