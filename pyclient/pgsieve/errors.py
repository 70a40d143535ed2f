class PgsieveError(Exception):
    """A failure that the user can act on. The message names the cause."""


class InputError(PgsieveError, ValueError):
    """An argument of the client that is wrong or ambiguous. Nothing was stored."""
