"""report.html: the verdict, and the figures behind it."""
