"""Running a study across machines, on Flower's SuperLink."""
