"""Operations on whole words and vectors.

Intrinsics check no bounds, so their plain equivalents stand in under NUMBA_BOUNDSCHECK=1 and
NUMBA_DISABLE_JIT=1.
"""

from typing import Any

import numba
import numpy as np
import scipy.linalg  # noqa: F401 (numba imports it to load any kernel: better now than in the first encode)
from llvmlite import ir
from numba import types, uint64
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from tokexp.encoding.pair_table import GOLDEN
from tokexp.util.jit import Bytes, Words, inlined, kernel

PADDING = bytes(72)  # after every text that a kernel reads, so that a wide load never leaves the buffer

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_WORDS = ir.VectorType(_I64, 4)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any, which: int = 0) -> Any:
    """A pointer into the array that is argument `which`, at the index that is the next argument."""
    data = context.make_array(signature.args[which])(context, builder, arguments[which]).data
    return builder.bitcast(builder.gep(data, [arguments[which + 1]]), pointee.as_pointer())


@intrinsic
def _load64(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, _I64), align=1)

    return types.uint64(array, types.int64), emit


@intrinsic
def _store64(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, _I64), align=1)

    return types.void(array, types.int64, types.uint64), emit


@intrinsic
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, _I8)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])  # read, keep close, data

    return types.void(array, types.int64), emit


@intrinsic
def _trailing_zeros(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), emit


@intrinsic
def _leading_zeros(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), emit


def _load32(context: Any, builder: Any, signature: Any, arguments: Any, which: int) -> Any:
    return builder.load(_address(context, builder, signature, arguments, _WORDS, which), align=1)


@intrinsic
def _copy32(typing: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = _load32(context, builder, signature, arguments, 0)
        builder.store(value, _address(context, builder, signature, arguments, _WORDS, 2), align=1)

    return types.void(source, types.int64, target, types.int64), emit


@intrinsic
def _copy_masked32(typing: Any, text: Any, start: Any, masks: Any, mask_at: Any, words: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = builder.and_(*(_load32(context, builder, signature, arguments, which) for which in (0, 2)))
        builder.store(value, _address(context, builder, signature, arguments, _WORDS, 4), align=1)

    return types.void(text, types.int64, masks, types.int64, words, types.int64), emit


@intrinsic
def _differ32(typing: Any, words: Any, start: Any, others: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.xor(*(_load32(context, builder, signature, arguments, which) for which in (0, 2)))
        return builder.icmp_unsigned("!=", builder.bitcast(value, ir.IntType(256)), ir.IntType(256)(0))

    return types.boolean(words, types.int64, others, types.int64), emit


@intrinsic
def _least32(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_I32, 32)
        value = builder.load(_address(context, builder, signature, arguments, vector), align=1)
        kind = ir.FunctionType(_I32, [vector])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.smin.v32i32")
        return builder.sext(builder.call(function, [value]), _I64)

    return types.int64(array, types.int64), emit


@intrinsic
def _bytes_between(typing: Any, text: Any, index: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_I8, 64)

        def everywhere(byte: Any) -> Any:
            first = builder.insert_element(vector(None), byte, _I32(0))
            return builder.shuffle_vector(first, first, ir.VectorType(_I32, 64)(None))

        value = builder.load(_address(context, builder, signature, arguments, vector), align=1)
        above, width = builder.sub(value, everywhere(arguments[2])), builder.sub(arguments[3], arguments[2])
        return builder.bitcast(builder.icmp_unsigned("<=", above, everywhere(width)), _I64)

    return types.uint64(text, types.int64, types.uint8, types.uint8), emit


@intrinsic
def _copy_ascii32(typing: Any, points: Any, start: Any, text: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, narrow = ir.VectorType(ir.IntType(points.dtype.bitwidth), 32), ir.VectorType(_I8, 32)
        value = builder.load(_address(context, builder, signature, arguments, wide), align=1)
        target = _address(context, builder, signature, arguments, narrow, 2)
        builder.store(builder.trunc(value, narrow), target, align=1)
        beyond = builder.bitcast(builder.icmp_unsigned(">", value, wide([0x7F] * 32)), _I32)
        return builder.zext(builder.cttz(beyond, ir.IntType(1)(0)), _I64)

    return types.int64(points, types.int64, text, types.int64), emit


@intrinsic
def str_at(typing: Any, address: Any) -> Any:
    """A pointer to a str's code points, their number, and the bytes of each. `address` is the str's `id`."""
    result = types.Tuple([types.voidptr, types.intp, types.int32])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        python = context.get_python_api(builder)
        _, *fields, _, _ = python.string_as_string_size_and_kind(builder.inttoptr(arguments[0], python.pyobj))
        return context.make_tuple(builder, result, fields)

    return result(types.int64), emit


def plain_load64(text: Bytes, index: int) -> Any:
    """Eight bytes of a byte array as one number, the first byte lowest."""
    word = np.uint64(0)
    for step in range(8):
        word |= np.uint64(text[index + step]) << np.uint64(8 * step)
    return word


def plain_store64(array: NDArray[np.integer], index: int, value: Any) -> None:
    """Write a number over eight bytes' worth of an array's items, its lowest bits first."""
    bits = 8 * array.itemsize
    for step in range(64 // bits):
        array[index + step] = value >> np.uint64(bits * step) & np.uint64((1 << bits) - 1)


def plain_prefetch(array: NDArray[np.integer], index: int) -> None:
    """Start fetching `array[index]` from memory. Only speed depends on it."""


def plain_trailing_zeros(value: Any) -> int:
    count = 0
    while count < 64 and not (value >> np.uint64(count)) & np.uint64(1):
        count += 1
    return count


def plain_leading_zeros(value: Any) -> int:
    count = 0
    while count < 64 and not value >> np.uint64(63 - count):
        count += 1
    return count


def plain_copy32(source: NDArray[np.integer], start: int, target: NDArray[np.integer], at: int) -> None:
    """Copy 32 bytes' worth of items."""
    for step in range(32 // source.itemsize):
        target[at + step] = source[start + step]


def plain_copy_masked32(text: Bytes, start: int, masks: Words, mask_at: int, words: Words, at: int) -> None:
    """Copy 32 bytes of text into four words, keeping the bits that are set in four words of `masks`."""
    for word in range(4):
        words[at + word] = load64(text, start + 8 * word) & masks[mask_at + word]


def plain_differ32(words: Words, start: int, others: Words, at: int) -> bool:
    """Whether four words differ from four others."""
    differences = np.uint64(0)
    for word in range(4):
        differences |= words[start + word] ^ others[at + word]
    return differences != 0


def plain_least32(array: NDArray[np.integer], index: int) -> int:
    """The least of 32 items from `index` on, each of 32 bits and below 2**31."""
    least = np.int64(array[index])
    for step in range(32):
        least = min(least, np.int64(array[index + step]))
    return int(least)


def plain_bytes_between(text: Bytes, index: int, low: int, high: int) -> Any:
    """A bit for each of 64 bytes, the first lowest, that is set if the byte is from `low` to `high`."""
    bits = np.uint64(0)
    for step in range(64):
        bits |= np.uint64(low <= text[index + step] <= high) << np.uint64(step)
    return bits


def plain_copy_ascii32(points: NDArray[np.integer], start: int, text: Bytes, at: int) -> int:
    """Copy the lowest bytes of 32 code points, and return how many are ASCII before the first that is not."""
    count = 0
    for step in range(32):
        text[at + step] = points[start + step] & 0xFF
        count += count == step and points[start + step] < 0x80
    return count


_CHECKED = numba.config.BOUNDSCHECK or numba.config.DISABLE_JIT
load64 = kernel(plain_load64) if _CHECKED else _load64
store64 = kernel(plain_store64) if _CHECKED else _store64
prefetch = kernel(plain_prefetch) if _CHECKED else _prefetch
trailing_zeros = kernel(plain_trailing_zeros) if _CHECKED else _trailing_zeros
leading_zeros = kernel(plain_leading_zeros) if _CHECKED else _leading_zeros
copy32 = kernel(plain_copy32) if _CHECKED else _copy32
copy_masked32 = kernel(plain_copy_masked32) if _CHECKED else _copy_masked32
differ32 = kernel(plain_differ32) if _CHECKED else _differ32
least32 = kernel(plain_least32) if _CHECKED else _least32
bytes_between = kernel(plain_bytes_between) if _CHECKED else _bytes_between
copy_ascii32 = kernel(plain_copy_ascii32) if _CHECKED else _copy_ascii32

FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)  # masks, by their bytes
_MIX = uint64(0xD6E8FEB86659FD93)


@inlined
def _word(text: Bytes, start: int, length: int, at: int) -> Any:
    """Eight bytes of a piece from its byte `at` on, with zeros past its end."""
    return load64(text, start + at) & FIRST_BYTES[uint64(max(0, min(length - at, 8)))]


# Most pieces have up to 16 bytes, so these two always read that many: a varying loop is mispredicted.
@inlined
def hash_bytes(text: Bytes, start: int, length: int) -> Any:
    mixed = (_word(text, start, length, 0) * GOLDEN ^ uint64(length)) + _word(text, start, length, 8) * _MIX
    for at in range(16, length, 8):
        mixed = (mixed ^ mixed >> uint64(32)) * _MIX ^ _word(text, start, length, at)
    return mixed ^ mixed >> uint64(32)


@inlined
def same_bytes(text: Bytes, start: int, other: Bytes, other_start: int, length: int) -> bool:
    differences = uint64(0)
    for at in range(0, max(length, 16), 8):
        differences |= _word(text, start, length, at) ^ _word(other, other_start, length, at)
    return differences == 0
