"""Standard streams whose reader may leave, as `head` does, without ending the command."""

import io
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Outlet(io.FileIO):
    """After a failed write, the rest goes nowhere."""

    harmless: type[OSError] = OSError

    def write(self, data: "ReadableBuffer") -> int:
        try:
            return super().write(data)
        except OSError as error:
            with io.FileIO(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            if not isinstance(error, self.harmless):
                raise
            return memoryview(data).nbytes


def outlive_readers() -> None:
    """Results that a full disk loses are still an error. Progress that is lost never is."""
    sys.stdout = _reopened(sys.stdout, harmless=ConnectionError)
    sys.stderr = _reopened(sys.stderr, harmless=OSError)


def _reopened(stream: object, harmless: type[OSError]) -> io.TextIOWrapper:
    if not isinstance(stream, io.TextIOWrapper):  # it was closed from the start, as by `>&-`
        return io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8")
    if stream.isatty():
        return stream
    outlet = _Outlet(stream.fileno(), "w", closefd=False)
    outlet.harmless = harmless
    return io.TextIOWrapper(
        io.BufferedWriter(outlet), stream.encoding, "backslashreplace", line_buffering=True
    )
