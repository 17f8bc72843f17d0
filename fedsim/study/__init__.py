"""What a study is: its scenario, the choices that it can name, its jobs and its record."""
