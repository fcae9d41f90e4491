"""Writing a file so that nothing is lost."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ubep.errors import BadInput

AnyPath = str | os.PathLike[str]


def check_output(path: AnyPath, inputs: Iterable[AnyPath] = ()) -> None:
    """For before the work starts, which may take minutes."""
    output = Path(path)
    if output.exists() and not output.is_file():
        raise BadInput(f"{output}: it is not a plain file; name a file to write")
    if not output.parent.is_dir():
        raise BadInput(f"{output}: cannot write it: there is no folder {output.parent}")
    if output.exists() and any(os.path.exists(i) and output.samefile(i) for i in inputs):
        raise BadInput(f"{output}: it is also an input; write to another name")


@contextmanager
def replacing(path: AnyPath) -> Iterator[BinaryIO]:
    """Replaces the file whole, or leaves it as it was. A link keeps pointing at it."""
    check_output(path)
    target = Path(path).resolve()
    partial = target.with_name(f".ubep-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as out:
            if target.exists():
                partial.chmod(target.stat().st_mode & 0o777)
            yield out
        partial.replace(target)
    except OSError as error:
        raise BadInput(f"{os.fspath(path)}: cannot write it: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
