"""From raw tables to a cohort: readers, the pipeline they share, and the cache."""
