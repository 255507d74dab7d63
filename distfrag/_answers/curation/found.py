"""Reading back the near copies that were found, from their store or from a table, perhaps edited."""

import contextlib
import os
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

import fsspec
import numpy as np

from distfrag._answers.curation.store import KIND, copy_table
from distfrag._data.rows.origins import Origins
from distfrag._data.rows.relatives import stores_in
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.folder import Folder, Location, folder_at
from distfrag._runtime.stores.store import Store, open_store
from distfrag._runtime.tables import SUFFIXES
from distfrag._views.results import Results

if TYPE_CHECKING:
    import pandas

_COLUMNS = ("patch", "group", "keep")
_BATCH_ROWS, _CHECKED_ROWS = 1 << 16, 16
_HEADER_BYTES = 4096


def is_table(location: Location) -> bool:
    return os.fspath(location).lower().endswith(SUFFIXES)


def _other_rows(copies: object, rows: Results) -> InputError:
    return InputError(f"{copies} is of other rows than {rows.folder}; run `distfrag duplicates` on these")


def open_copies(location: Location, rows: Results) -> Store:
    """Open a store of the near copies among `rows`."""
    copies = open_store(location, KIND)
    if copies.inputs["patches"] != rows.fingerprint:
        raise _other_rows(copies, rows)
    return copies


def _batches(file: IO[bytes], is_csv: bool) -> Iterator["pandas.DataFrame"]:
    import pandas as pd
    import pyarrow.parquet

    if is_csv:
        separator = max(",;\t", key=file.readline(_HEADER_BYTES).decode("latin-1").count)
        file.seek(0)
        for batch in pd.read_csv(file, sep=separator, chunksize=_BATCH_ROWS, encoding_errors="replace"):
            yield batch.dropna(how="all")
    else:
        table = pyarrow.parquet.ParquetFile(file)
        yield table.schema_arrow.empty_table().to_pandas()
        yield from (batch.to_pandas() for batch in table.iter_batches(_BATCH_ROWS))


def _plain(name: object) -> bytes:
    """A spreadsheet may have saved the table in another encoding, which spoils all but ASCII."""
    return str(name).encode("ascii", "ignore").replace(b"?", b"")


def _is_of(rows: Results, batch: "pandas.DataFrame") -> bool:
    if not batch["patch"].between(0, rows.n_patches - 1).all():
        return False
    some = batch[:_CHECKED_ROWS]
    origins = rows.origins.take(some["patch"].to_numpy())
    numbers = [name for name in ("page", "top", "left") if name in origins and name in some]
    if any((some[name] != origins[name]).any() for name in numbers):
        return False
    has_files = "file" in origins and "file" in some
    return not has_files or list(map(_plain, some["file"])) == list(map(_plain, origins["file"]))


def _checked(batch: "pandas.DataFrame", name: str) -> "pandas.DataFrame":
    batch = batch.rename(columns=lambda column: str(column).strip().lower())
    if missing := [column for column in _COLUMNS if column not in batch]:
        raise InputError(
            f"{name} has no column {missing[0]!r}; give a table that `distfrag duplicates` wrote"
        )
    words = batch["keep"].astype(str).str.strip().str.lower().str.removesuffix(".0")
    if not (is_clear := words.isin(["true", "false", "1", "0"])).all():
        raise InputError(f"{name} has {words[~is_clear].iloc[0]!r} in its column 'keep'; write true or false")
    return batch.astype({"patch": np.int64, "group": np.int64}).assign(keep=words.isin(["true", "1"]))


def read_copies(location: Location, rows: Results) -> Iterator["pandas.DataFrame"]:
    """Yield in batches the table of the near copies among `rows`, be it a file or a store."""
    import pandas as pd

    if not is_table(location):
        table = copy_table(open_copies(location, rows), Origins(), Origins())
        yield from (pd.DataFrame(table.read(index)) for index in range(table.n_blocks))
        return
    if not (place := folder_at(location)).is_file():
        raise InputError(f"{place} does not exist; make it with `distfrag duplicates`")
    system, path = fsspec.url_to_fs(place.location)
    with system.open(path, "rb") as file:
        try:
            for batch in _batches(file, path.lower().endswith(".csv")):
                if len(batch := _checked(batch, str(place))) and not _is_of(rows, batch):
                    raise _other_rows(place, rows)
                yield batch
        except InputError:
            raise
        except ValueError as error:
            reason = " ".join(str(error).split())
            raise InputError(f"cannot read {place}: {reason}; make it with `distfrag duplicates`") from None


def find_copies(folder: Folder, rows: Results) -> list[str]:
    """Return the stores, and then the tables, of a folder that hold near copies among `rows`."""
    found = []
    stores = [str(store) for store in stores_in(folder) if store.kind == KIND]
    for location in [*stores, *(folder.path(name) for name in folder.names() if is_table(name))]:
        with contextlib.suppress(InputError, OSError):  # It is some other table, or of other rows.
            next((batch for batch in read_copies(location, rows) if len(batch)), None)
            found.append(location)
    return found
