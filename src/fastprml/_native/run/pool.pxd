# How a kernel runs: it plans blocks, and hands the pool a C function and the struct that it reads.
#
# Blocks depend on the input alone. Whatever they find is stored by `index` and combined in that
# order, so the number of threads never changes an answer.

cdef struct Plan:
    Py_ssize_t size, step, count  # `count` blocks of `step` items cover `size`
    int seats  # the most threads that will take part
    double work  # in nanoseconds of one AVX-512 core
    double* parts  # `width` numbers for each block to fill, if the caller wants any
    Py_ssize_t width

cdef struct Block:
    Py_ssize_t index, start, stop
    double* part
    int seat  # no two threads have the same at once; for exact sums, such as counts
    void* owner  # the pool's own

# False says that later blocks need not run. Earlier ones still do. It must not touch Python.
ctypedef bint (*Task)(const void* job, Block* block) noexcept nogil


# For `size` items of `cost` nanoseconds each. There is a block even if there is no item.
cdef Plan plan(Py_ssize_t size, double cost) noexcept nogil
# The same work, in blocks of from `least` to `most` items, rounded up to a multiple of `unit`.
cdef Plan limited(Plan plan, Py_ssize_t least, Py_ssize_t most, Py_ssize_t unit) noexcept nogil
# Each item a block of its own, for a kernel that has cut its work itself.
cdef Plan one_by_one(Py_ssize_t count, double work) noexcept nogil

# Both give whether every block returned True. `launch` releases the GIL unless the work is tiny.
# `share` is for a call of several rounds, which releases it once around them all.
cdef int launch(Task task, const void* job, Plan plan) except -1
cdef int share(Task task, const void* job, Plan plan) except -1 nogil
# As `launch`, and sets `totals` to the sums of the blocks' parts, which start at 0.
cdef int add_up(Task task, const void* job, Plan plan, double* totals, Py_ssize_t width) except -1

# Memory on a cache line, until the block ends. If there is none, the call raises MemoryError.
cdef void* scratch(Block* block, size_t size) noexcept nogil
# For a block that may take seconds to ask now and then. False after Ctrl-C.
cdef bint keep_going(Block* block) noexcept nogil
