"""The coordinator: the round loop, aggregation and checkpoints. It never sees a patient."""
