"""What every other package builds on. Nothing here imports the rest of fedsim, or torch."""
