"""Errors that the user can fix. Catch `UserError`; raise one of its subclasses.

A message is one line: the cause, then the remedy. It names a parameter in backticks, as in
"`min_precision` must be between 0 and 1, got 2", or "Pass `add=True`". The command line shows
those as its flags.
"""


class UserError(Exception):
    """The base class of every error in the input or the set-up."""


class ConfigurationError(UserError):
    """A setting, argument, plug-in or environment variable is invalid, or an extra is missing."""


class InvalidInputError(UserError):
    """A data file, a DataFrame or a review request is invalid."""


class StorageError(UserError):
    """A file, directory, cache or database cannot be read or written."""


class RunStateError(UserError):
    """The run is missing, locked, or not in a state that permits the operation."""


class ModelError(UserError):
    """A pretrained model or a checkpoint cannot be loaded, trained or run."""


class OracleError(UserError):
    """The oracle cannot be reached, rejects the requests, or returns unusable answers."""


class BudgetExhaustedError(UserError):
    """The next request could take the spending past the budget."""


class WorkerError(UserError):
    """A worker process or a Ray cluster is unavailable."""
