"""Sets of picture files within one file: a zip, a tar or a Parquet table. None is unpacked."""

import io
import itertools
import json
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from qiren.dnnlib.data.classes import Labels, is_listing, listed_labels
from qiren.dnnlib.data.sources import NoPicturesError, PictureSource, Stored, sort_out
from qiren.dnnlib.errors import UserError, needing_extra

_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_DEFLATE64 = 9
_TAR_DAMAGE = (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError)
_ROWS_AT_ONCE = 16
_LABEL_COLUMNS = ("label", "labels", "class")


class Zip(PictureSource):
    """The pictures in a zip, in order of name."""

    def __init__(self, path: Path, listed: list[zipfile.ZipInfo]) -> None:
        if any(member.volume for member in listed):
            raise UserError(f"{path} is one part of a split zip; join or unpack it first")
        if any(member.flag_bits & 1 for member in listed):
            raise UserError(f"{path} needs a password; unpack it first")
        for member in listed:
            member.filename = member.filename.replace("\\", "/")  # As some Windows tools store it.
        self.path = path
        self.names, self.others = sort_out((member.filename for member in listed), path)
        wanted = set(self.names)  # A name may stand twice, for two pictures.
        self._members = sorted(
            (m for m in listed if m.filename in wanted), key=lambda m: m.filename
        )
        self.sizes = [member.file_size for member in self._members]
        self._listings = {m.filename: m for m in listed if is_listing(m.filename)}
        self._archive: zipfile.ZipFile | None = None
        for method in {member.compress_type for member in self._members} - set(_ZIP_METHODS):
            name = "Deflate64" if method == _DEFLATE64 else f"method {method}"
            raise UserError(
                f"{path} is compressed with {name}, which Python's zipfile lacks; "
                "unpack it with 7-Zip or unzip, and name the folder"
            )

    def _fetch(self, index: int) -> Stored:
        member = self._members[index]
        if not member.file_size:
            raise ValueError("it is empty")
        self._archive = self._archive or zipfile.ZipFile(self.path)
        with self._archive.open(member) as file:
            return file.read(member.file_size)  # No more than it says it has.

    def labels(self) -> Labels | None:
        def read(name: str) -> bytes:
            try:
                with zipfile.ZipFile(self.path) as archive:
                    return archive.read(self._listings[name])
            except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
                raise ValueError(error) from error

        return listed_labels(self.names, {x: m.file_size for x, m in self._listings.items()}, read)

    def close(self) -> None:
        if self._archive:
            self._archive.close()
        self._archive = None


class Tar(PictureSource):
    """The pictures in a tar, in order of name or, if it is compressed, as stored."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._archive: tarfile.TarFile | None = None
        try:
            with tarfile.open(path, ignore_zeros=True, tarinfo=_StrictHeader) as archive:
                self.sequential = not isinstance(archive.fileobj, io.BufferedReader)
                listed = list(_list_tar(archive))
        except _TAR_DAMAGE as error:
            raise UserError(f"{path} is cut short, damaged or not a tar") from error
        pictures, self.others = sort_out((name for name, _, _ in listed), path)
        wanted = set(pictures)
        members = [x for x in (listed if self.sequential else sorted(listed)) if x[0] in wanted]
        self.names, self._starts, self.sizes = map(list, zip(*members, strict=True))
        self._listings = {name: (start, size) for name, start, size in listed if is_listing(name)}

    def labels(self) -> Labels | None:
        sizes = {name: size for name, (_, size) in self._listings.items()}
        return listed_labels(self.names, sizes, lambda name: self._read(*self._listings[name]))

    def _fetch(self, index: int) -> Stored:
        if not self.sizes[index]:
            raise ValueError("it is empty, or a link")
        return self._read(self._starts[index], self.sizes[index])

    def _read(self, start: int, size: int) -> bytes:
        self._archive = self._archive or tarfile.open(self.path)  # noqa: SIM115
        self._archive.fileobj.seek(start)
        return self._archive.fileobj.read(size)

    def close(self) -> None:
        if self._archive:
            self._archive.close()
        self._archive = None


def _list_tar(archive: tarfile.TarFile) -> Iterator[tuple[str, int, int]]:
    """Each file's name, start and size."""
    places: dict[str, tuple[int, int]] = {}
    end = 0
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
        own, end = (member.offset_data, member.size), archive.offset
        places[member.name] = places.get(member.linkname, own) if member.islnk() else own
        if not member.isdir():
            yield member.name, *places[member.name]
    if archive.offset == end:  # A whole tar ends in blocks of zeros.
        raise EOFError


class _StrictHeader(tarfile.TarInfo):
    """A tar header that raises an error if it is damaged.

    Told to read on past the zeros between joined tars, tarfile would pass over damage too.
    """

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(error) from error


class Parquet(PictureSource):
    """The pictures in a Parquet table's columns of files, such as Hugging Face's.

    Of several such columns, each counts as a folder.
    """

    sequential = True

    def __init__(self, path: Path) -> None:
        with needing_extra("parquet", "Parquet"):
            from pyarrow import ArrowException, parquet

        try:
            with path.open("rb") as file:
                layout = parquet.read_metadata(file)
        except (ArrowException, OSError) as error:
            raise UserError(f"{path} is cut short, damaged or not a Parquet file") from error
        leaves = (layout.schema.column(place) for place in range(layout.num_columns))
        columns = {place: leaf.path for place, leaf in enumerate(leaves) if _holds_files(leaf)}
        if not columns or not layout.num_rows:
            raise NoPicturesError(
                f"{path} holds no pictures: no column has their bytes. If it lists addresses, "
                "download those into a folder"
            )
        self.path, self.names, self.sizes = path, [], []
        self._places: list[tuple[tuple[str, int], int]] = []  # Column and row group, and row.
        for place, column in columns.items():
            folder = f"{column.removesuffix('.bytes')}/" * (len(columns) > 1)
            self.names += (f"{folder}row {row}" for row in range(layout.num_rows))
            for number in range(layout.num_row_groups):
                group, chunk = layout.row_group(number), (column, number)
                size = group.column(place).total_uncompressed_size // max(group.num_rows, 1)
                self.sizes += [size] * group.num_rows
                self._places += ((chunk, row) for row in range(group.num_rows))
        self._chunk, self._next_row, self._cells = ("", 0), 0, self._stream("", 0)

    def _fetch(self, index: int) -> Stored:
        chunk, row = self._places[index]
        if chunk != self._chunk or row < self._next_row:
            self.close()
            self._chunk, self._next_row, self._cells = chunk, 0, self._stream(*chunk)
        skipped, self._next_row = row - self._next_row, row + 1
        content = next(itertools.islice(self._cells, skipped, None), None)
        if content is None:
            raise ValueError("the table does not hold its bytes")
        return content

    def labels(self) -> Labels | None:
        """The labels in the one column that Hugging Face calls a ClassLabel, or is named so."""
        from pyarrow import ArrowException, parquet

        try:
            with self.path.open("rb") as file, parquet.ParquetFile(file) as table:
                named = _class_names(table.schema_arrow.metadata or {})
                usual = [x for x in table.schema_arrow.names if x.lower() in _LABEL_COLUMNS]
                if not (columns := [x for x in usual if x in named] or list(named) or usual):
                    return None
                if len(columns) > 1:
                    raise UserError(f"its columns {', '.join(columns)} all hold classes; keep one")
                values = table.read(columns).column(0).to_pylist()
            copies = len(self) // len(values)  # One for each column of pictures.
            return Labels.of(values * copies, named.get(columns[0]))
        except (ArrowException, TypeError) as error:
            raise UserError("its labels are damaged, or not one for each row") from error

    def close(self) -> None:
        self._cells.close()
        self._chunk = ("", 0)

    def _stream(self, column: str, group: int) -> Generator[bytes | None, None, None]:
        from pyarrow import parquet

        # With a buffer, pages are read as they are needed, and not a whole row group at once.
        with (
            self.path.open("rb") as file,
            parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as table,
        ):
            for rows in table.iter_batches(_ROWS_AT_ONCE, [group], [column], use_threads=False):
                for cell in rows.column(0).to_pylist():
                    yield cell["bytes"] if isinstance(cell, dict) else cell


def _holds_files(leaf: Any) -> bool:
    plain_bytes = (leaf.physical_type, leaf.logical_type.type) == ("BYTE_ARRAY", "NONE")
    return plain_bytes and leaf.path.removesuffix(".bytes").count(".") == 0


def _class_names(metadata: Mapping[bytes, bytes]) -> dict[str, list[str]]:
    """The names of each column of classes, in the record that Hugging Face's `datasets` leaves."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"].items()
        return {x: about["names"] for x, about in features if "names" in about}
    except (KeyError, ValueError, TypeError, AttributeError):
        return {}
