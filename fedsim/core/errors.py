"""Errors that are the user's to fix."""


class FedsimError(Exception):
    """Names a cause and its fix in one line. The command line shows it without a traceback."""
