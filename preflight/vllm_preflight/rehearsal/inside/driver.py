"""An empty `libcuda.so.1`, loaded in place of the driver.

vLLM's kernels link to that name, and register their operations only if it is there. With this one
loaded first, the real driver never is, so no GPU can be touched. It is written out byte by byte
because a serving image may have no compiler.
"""

import ctypes
import os
import struct
import sys

SONAME = b"\0libcuda.so.1\0"
HEADER, SEGMENT = "<16sHHIQQQIHHHHHH", "<IIQQQQQQ"
LOAD, DYNAMIC, STACK, READ_WRITE, SHARED_OBJECT = 1, 2, 0x6474E551, 6, 3
HASH, STRINGS, SYMBOLS, STRINGS_SIZE, SYMBOL_SIZE, NAME = 4, 5, 6, 10, 11, 14


def empty_library() -> bytes:
    with open("/proc/self/exe", "rb") as interpreter:
        identity, _, machine = struct.unpack("<16sHH", interpreter.read(20))
    no_buckets, no_symbol = struct.pack("<4I", 1, 1, 0, 0), bytes(24)
    header_size, segment_size = struct.calcsize(HEADER), struct.calcsize(SEGMENT)
    tables_at = header_size + 3 * segment_size
    tables = no_buckets + no_symbol + SONAME.ljust(16, b"\0")
    entries = {
        HASH: tables_at,
        SYMBOLS: tables_at + len(no_buckets),
        STRINGS: tables_at + len(no_buckets + no_symbol),
        STRINGS_SIZE: len(SONAME),
        SYMBOL_SIZE: len(no_symbol),
        NAME: 1,
        0: 0,
    }
    dynamic = b"".join(struct.pack("<QQ", *entry) for entry in entries.items())
    at, size = tables_at + len(tables), len(dynamic)
    layout = (0, header_size, 0, 0, header_size, segment_size, 3, 0, 0, 0)
    return b"".join([
        struct.pack(HEADER, identity, SHARED_OBJECT, machine, 1, *layout),
        struct.pack(SEGMENT, LOAD, READ_WRITE, 0, 0, 0, at + size, at + size, 1 << 16),
        struct.pack(SEGMENT, DYNAMIC, READ_WRITE, at, at, at, size, size, 8),
        struct.pack(SEGMENT, STACK, READ_WRITE, 0, 0, 0, 0, 0, 16),
        tables,
        dynamic,
    ])  # fmt: skip


def replace_driver(scratch: str) -> None:
    path = os.path.join(scratch, "libcuda.so.1")
    with open(path, "wb") as file:
        file.write(empty_library())
    ctypes.CDLL(path, os.RTLD_GLOBAL)
    # The driver's functions are then looked for only if one is called, and none is.
    sys.setdlopenflags(os.RTLD_LAZY)
