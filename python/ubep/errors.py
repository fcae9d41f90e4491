"""The package's exceptions."""


class Error(RuntimeError):
    """The base of them all. Raised as it is when a run fails."""


class BadInput(Error, ValueError):
    """A file, an array or an option is wrong. The message says which, and why."""


class NotInstalled(Error, ImportError):
    """A part was left out of this build, or a package is missing. The message says what to do."""


class Unsupported(Error, NotImplementedError):
    """An option of another library's interface that ubep lacks. The message names it."""


class BadId(Error, IndexError):
    """An expert id was out of range. The call was done without that pick, and the round goes on."""

    arrivals: object = None
    """What `dispatch` would have returned."""


class Broken(Error):
    """The group cannot go on: close it, and make another."""


class Timeout(Broken, TimeoutError):
    """Some ranks did not take part. The message names them."""


class Overflow(Broken):
    """More rows came than the output holds."""


class Mismatch(Broken):
    """A peer has another placement."""
