import dask.array as da
import numpy as np
import pytest

from distfrag import InputError
from distfrag._data.rows.arrays import Rows, as_rows
from distfrag._runtime.sources import Concatenated, as_dask

DATA = np.arange(60.0).reshape(20, 3)


def with_row_numbers(block, start):
    return np.column_stack([block, start + np.arange(len(block))])


@pytest.mark.parametrize("hold", [np.asarray, da.from_array])
def test_mapped_rows_are_taken_and_collected(hold):
    rows = Rows(hold(DATA), block_rows=7).map(with_row_numbers, (4,), numbered=True).map(np.negative)
    expected = -with_row_numbers(DATA, 0)
    assert np.array_equal(rows.take([19, 0, 8, 8]), expected[[19, 0, 8, 8]])
    np.testing.assert_array_equal(rows.collect(np.square, float, 4), expected**2)


@pytest.mark.parametrize("block_rows", [1, 4, 9, 50])
def test_sources_are_joined_in_any_blocks(block_rows):
    parts = [Rows(DATA[:3], block_rows=2), Rows(DATA[3:4]), Rows(DATA[4:], block_rows=5)]
    np.testing.assert_array_equal(as_dask(Concatenated(parts, block_rows), (3,), float), DATA)


def test_chunks_of_unknown_size_are_counted_and_the_array_left_alone():
    whole = da.from_array(DATA, chunks=6)
    some = whole[whole[:, 0] > 20]
    assert np.array_equal(as_rows(some).take(range(13)), DATA[7:])
    assert np.isnan(some.shape[0])


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_half_floats_that_are_not_finite_are_found(value):
    data = np.array([[65504, -65504], [0, value]], np.float16)
    assert np.array_equal(Rows(data[:1]).read(0), data[:1])
    with pytest.raises(InputError, match="first in row 1"):
        Rows(data).read(0)
