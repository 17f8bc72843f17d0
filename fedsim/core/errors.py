"""Errors that are the user's to fix."""


class FedsimError(Exception):
    """Names a cause and its fix in one line. The command line shows it without a traceback."""


def disk_trouble(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}. Check the path, its permissions and the disk."
