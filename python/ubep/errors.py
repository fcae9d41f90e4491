"""The package's exceptions."""


class Error(RuntimeError):
    """The base of them all. Raised as it is when a run fails."""


class BadInput(Error, ValueError):
    """A file, an array or an option is wrong. The message says which, and why."""


class NotInstalled(Error, ImportError):
    """A part was left out of this build, or a package is missing. The message says what to do."""
