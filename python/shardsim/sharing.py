"""Keeps the fork server's pages shared among its ranks. A write gives a rank its own copy."""

import ctypes
import gc
import sys

CAN_MAKE_IMMORTAL = (3, 12) <= sys.version_info < (3, 14)
# Measured, with a small language model: what a rank's process takes, besides its tensors.
PROCESS_BYTES = (22 if CAN_MAKE_IMMORTAL else 32) << 20
# It takes two seconds, and saves each process about 13 MB.
WORTHWHILE_PROCESSES = 32


def prepare_to_fork() -> None:
    gc.unfreeze()
    gc.collect()
    if CAN_MAKE_IMMORTAL:
        make_immortal()
    fill_holes()


def make_immortal() -> None:
    """Python no longer counts references to an object whose count has 32 bits set (PEP 683)."""
    counts = (ctypes.c_uint32 * (1 << 60)).from_address(0)
    immortal = 0xFFFFFFFF
    pending = gc.get_objects()
    own = {id(pending), id(counts)}
    while pending:
        each = pending.pop()
        if counts[id(each) // 4] == immortal or id(each) in own:
            continue
        counts[id(each) // 4] = immortal
        pending += gc.get_referents(each)
        if type(each) is type(make_immortal.__code__):  # Which the collector does not look into.
            pending += (each.co_consts, each.co_names)


def fill_holes() -> None:
    """New objects would otherwise go into the gaps between old ones, a few to each page.

    The gaps of a size are full once its allocations come one after the other.
    """
    libc = ctypes.CDLL(None)
    take = ctypes.pythonapi.PyObject_Malloc
    take.argtypes = libc.malloc.argtypes = [ctypes.c_size_t]
    take.restype = libc.malloc.restype = ctypes.c_size_t
    for size in range(16, 513, 16):
        in_a_row = last = 0
        while in_a_row < 8192 // size:
            address = take(size)
            in_a_row = in_a_row + 1 if address == last + size else 0
            last = address
    for size in (2048, 512, 128, 56, 24):
        in_a_row = last = 0
        while in_a_row < 65536 // size:
            address = libc.malloc(size)
            in_a_row = in_a_row + 1 if 0 < address - last <= size + 32 else 0
            last = address
