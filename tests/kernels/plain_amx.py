"""The matrix unit's instructions in NumPy, so that the sweep is tested on processors without one."""

import ctypes
import functools
import threading

import numba
import numpy as np
from llvmlite import ir

from distfrag._neighbours.kernels import amx, sweep

_I64 = ir.IntType(64)
_unit = threading.local()
faults = []  # An exception cannot pass through a kernel.


def _memory(address, shape, stride):
    whole = (ctypes.c_uint8 * ((shape[0] - 1) * stride + shape[1])).from_address(address)
    return np.ndarray(shape, np.uint8, whole, strides=(stride, 1))


def ldtilecfg(address):
    shapes = _memory(address, (1, 64), 64)[0]
    assert shapes[0] == 1
    _unit.tiles = [
        np.zeros(each, np.uint8) for each in zip(shapes[48:56], shapes[16:32].view("<u2"), strict=True)
    ]


def tilerelease():
    del _unit.tiles


def tilezero(tile):
    _unit.tiles[tile][:] = 0


def tileloadd64(tile, address, stride):
    _unit.tiles[tile][:] = _memory(address, _unit.tiles[tile].shape, stride)


def tilestored64(tile, address, stride):
    _memory(address, _unit.tiles[tile].shape, stride)[:] = _unit.tiles[tile]


def tdpbusd(sums, unsigned, signed):
    sums, left, right = (_unit.tiles[each] for each in (sums, unsigned, signed))
    right = right.view(np.int8).reshape(len(right), -1, 4).swapaxes(1, 2).reshape(4 * len(right), -1)
    sums.view(np.int32)[:] += np.int32(np.float64(left) @ right)


_INSTRUCTIONS = {
    each.__name__: each for each in (ldtilecfg, tilerelease, tilezero, tileloadd64, tilestored64, tdpbusd)
} | {"tileloaddt164": tileloadd64}


@functools.cache
def _callback(name, n_operands):
    def run(*operands):
        try:
            _INSTRUCTIONS[name](*operands)
        except Exception as fault:
            faults.append(fault)

    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * n_operands)(run)


def _emit(builder, name, *operands):
    numbers = [_I64(each) if type(each) is int else each for each in operands]
    numbers = [each if each.type == _I64 else builder.ptrtoint(each, _I64) for each in numbers]
    address = ctypes.cast(_callback(name, len(numbers)), ctypes.c_void_p).value
    signature = ir.FunctionType(ir.VoidType(), [_I64] * len(numbers))
    builder.call(builder.inttoptr(_I64(address), signature.as_pointer()), numbers)


# Apart from the product's own, since it holds this process's addresses and must not reach the disk cache.
_sweep = numba.jit(**sweep.sweep.targetoptions)(sweep.sweep.py_func)


def stand_in(monkeypatch):
    monkeypatch.setattr(amx, "_emit", _emit)
    monkeypatch.setattr(amx, "is_usable", lambda: True)
    monkeypatch.setattr(sweep, "sweep", _sweep)
