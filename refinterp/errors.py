"""The errors that refinterp raises on purpose. Each message names the cause and needs no traceback."""


class RefinterpError(Exception):
    """Base of every error below."""


class BadInput(RefinterpError, ValueError):
    """A model, a tensor file or an argument can't be used. The command line exits with status 2."""


class InvalidNode(BadInput):
    """A node's inputs or attributes break its operator's specification."""


class LimitExceeded(BadInput):
    """A tensor or a loop count is beyond a stated limit."""


class OracleError(RefinterpError):
    """The oracle failed on a node that seems valid, which is a bug in refinterp or in a registered function."""


class UnsupportedOperator(RefinterpError, NotImplementedError):
    """The oracle has no implementation of an operator at the model's opset."""
