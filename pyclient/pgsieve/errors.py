class PgsieveError(Exception):
    """A failure that the user can act on. The message names the cause."""
