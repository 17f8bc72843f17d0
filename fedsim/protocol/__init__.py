"""What the coordinator and the hospitals say to each other."""
