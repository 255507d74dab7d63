"""The schema of a patch store."""

from collections.abc import Sequence

import numpy as np

from distfrag._data.rows.origins import PLACE
from distfrag._runtime.errors import InputError
from distfrag._runtime.stores.arrays import StoredArray, rows_per_block
from distfrag._runtime.stores.output import Output

PATCH_DIMS = ("patch", "y", "x", "channel")


def patch_dims(patch_shape: Sequence[int]) -> tuple[str, ...]:
    """Name the axes of one patch: (y, x), (y, x, channel), or (value,) for a flat row."""
    return ("value",) if len(patch_shape) == 1 else PATCH_DIMS[1 : 1 + len(patch_shape)]


def block_rows_with_ids(patch_shape: tuple[int, ...], dtype: np.dtype, id_bytes: int) -> int:
    """Return the rows in a block. Long ids make it smaller, since every pass and table holds a block's."""
    return min(rows_per_block(patch_shape, dtype), rows_per_block((id_bytes,), np.uint8))


def declare_patches(
    output: Output, n_patches: int, patch_shape: tuple[int, ...], dtype: np.dtype, id_bytes: int = 0
) -> StoredArray:
    dims, block_rows = ("patch", *patch_dims(patch_shape)), block_rows_with_ids(patch_shape, dtype, id_bytes)
    return output.declare("patches", (n_patches, *patch_shape), dtype, dims, block_rows)


def declare_origins(output: Output, n_patches: int, block_rows: int) -> dict[str, StoredArray]:
    """Declare the origins in the patches' own blocks. The caller puts `files`, along "file"."""
    return {name: output.declare(name, (n_patches,), "int32", ("patch",), block_rows) for name in PLACE}


class ZeroVectorError(InputError):
    """Row `row` of the rows called `name` has no direction."""

    def __init__(self, row: int, name: str) -> None:
        super().__init__(
            f"row {row} of {name} is a zero vector, which has no direction; "
            "remove it, or use `metric='euclidean'`"
        )
        self.row, self.name = row, name

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return type(self), (self.row, self.name)
