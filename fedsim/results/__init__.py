"""The output folder of a study, and what the terminal shows of it."""
