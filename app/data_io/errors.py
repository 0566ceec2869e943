"""Errors of import and export. Their messages are shown to the operator."""

# Reasons for an `UnusableRowError` that several formats share.
USES_TOOLS = "use tools"
HAS_MEDIA = "hold pictures, sound or files"
HAS_NO_REPLY = "have no reply to a user"


class DataIOError(Exception):
    """A failed import or export. `message` is a complete sentence that names the file.

    `option_advice` says which command-line options resolve the error. `str(error)` includes it, so
    a caller that has no such options shows `message` instead.
    """

    def __init__(self, message: str, *, option_advice: str | None = None) -> None:
        super().__init__(f"{message} {option_advice}" if option_advice else message)
        self.message = message
        self.option_advice = option_advice


class FileError(Exception):
    """An error that affects a whole file. The importer adds the path and raises `DataIOError`."""

    def __init__(
        self, message: str, location: str | None = None, *, option_advice: str | None = None
    ) -> None:
        super().__init__(message)
        self.location = location  # such as "line 3"
        self.option_advice = option_advice


class RowError(Exception):
    """An invalid row. The importer adds the path and the row's location."""


class UnusableRowError(Exception):
    """A valid row that can't be trained on, which the importer counts and skips.

    The message completes "Rows left out because they ...".
    """
