"""What a user may say about a text file. An ordinary file needs none of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from dalgo.errors import UsageError

NULL_MARKERS = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", r"\N")


@dataclass(frozen=True)
class TextOptions:
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    columns: Sequence[str] | None = None
    skip: int | None = None
    nulls: Sequence[str] | None = None
    encoding: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        delimiter = self.delimiter
        if delimiter is not None and (
            len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'
        ):
            raise UsageError(
                f'expected one character as delimiter, such as ";" or "\\t", found {delimiter!r}',
                about=("delimiter",),
            )
        if self.decimal not in (None, ".", ","):
            raise UsageError(
                f'expected "." or "," as the decimal mark, found {self.decimal!r}', about=("decimal",)
            )
        if self.skip is not None and self.skip < 0:
            raise UsageError(f"expected 0 or more lines to skip, found {self.skip}", about=("skip",))
        if isinstance(self.nulls, str):
            object.__setattr__(self, "nulls", [self.nulls])
        try:
            "a".encode(self.encoding or "utf-8")  # which refuses codecs that are not for text, such as hex
        except LookupError, ValueError:
            raise UsageError(
                f"expected an encoding such as utf-8 or cp1252, found {self.encoding!r}", about=("encoding",)
            ) from None
