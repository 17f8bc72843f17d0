"""The built-in, made-up cohort."""
