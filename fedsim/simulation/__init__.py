"""Running a study on one machine or a Ray cluster, with every hospital simulated."""
