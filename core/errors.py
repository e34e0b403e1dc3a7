"""The errors that are shown to users without a traceback."""


class CollbenchError(Exception):
    exit_code = 1


class Unsupported(CollbenchError):
    """The library cannot do this. The case is skipped."""


class UsageError(CollbenchError):
    """Bad options or input."""

    exit_code = 2


class WrongWorld(UsageError):
    """A layout that the number of ranks does not suit."""


class NewerFormat(UsageError):
    """A run that a later release wrote."""
