"""The allocator of our own processes: the command line's and its workers'. Never a caller's."""


def keep_freed_memory() -> None:
    """Make glibc keep freed arrays, where it would hand them to the kernel and fault them in again.

    It keeps blocks up to the largest yet freed (mallopt(3), M_MMAP_THRESHOLD), so one large block
    is freed here. The block is never touched, and costs nothing on other systems. It saves
    a sixth of `degrade` through `ntimit-carbon`.
    """
    bytes(30 << 20)
