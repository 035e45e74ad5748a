# The cross products of many columns about known centres, a square of the result at a time.
#
# Needs: tiles/operands.pxi, tiles/blocks.pxi, tiles/rows.pxi, tiles/writing.pxi, patches.pxi

cimport numpy as cnp
from libc.math cimport sqrt
from libc.string cimport memset

from fastprml._native.run.pool cimport Block, launch, one_by_one
from fastprml._native.simd.vector cimport LANES, load, load_first, splat, store, vec

cdef enum:
    SIDE = 120  # of a square: whole patches, whose sums and factors fit the second-level cache
    CHUNK = 96  # rows that are centred at a time


cdef struct Scatter:
    Table[2] tables
    Table weights
    const double* centres[2]
    bint symmetric
    Py_ssize_t piece, down, across  # the rows of a piece, and the squares along each side
    double* parts


cdef struct Strip:  # the columns along one side of a square
    Rows* rows
    const double* centres
    double* centred  # CHUNK rows
    double* residuals
    Py_ssize_t turned  # in Fortran order, the first of the LANES rows that are at hand


cdef Strip strip_of(
    Block* block, const Scatter* job, int side, Py_ssize_t column, Py_ssize_t first,
    Py_ssize_t count,
) noexcept nogil:
    cdef const Table* table = &job.tables[side]
    cdef Py_ssize_t width = min(table.width - column, <Py_ssize_t> SIDE)
    cdef Rows* rows = cut(block, table, first, count, column, width)
    arrange(block, rows, rows.row_step == element_size(rows.single), 0)
    cdef double* centred = zeros_in(block, (CHUNK + 1) * SIDE)
    return Strip(rows, job.centres[side] + column, centred, centred + CHUNK * SIDE, -1)


cdef inline double* zeros_in(Block* block, Py_ssize_t count) noexcept nogil:
    return <double*> memset(vectors_in(block, count // LANES), 0, count * sizeof(double))


cdef inline Tile fetch_row(Strip* strip, Py_ssize_t row) noexcept nogil:
    cdef Rows* rows = strip.rows
    if not rows.across:
        return fetch(rows, row, False)
    cdef Py_ssize_t lane = <size_t> row % LANES
    cdef double* packed = rows.buffer + rows.width * LANES
    if strip.turned != row - lane:
        strip.turned = row - lane
        turn_to_rows(copy_across(rows, strip.turned), rows.width, packed)
    packed += lane * rows.width  # whose last vector runs on, into columns that are not kept
    cdef Py_ssize_t whole = <size_t> rows.width // LANES
    return Tile(<char*> packed, sizeof(vec), whole, packed + whole * LANES, False)


cdef void centre_row(Strip* strip, Py_ssize_t row, double root, Py_ssize_t slot) noexcept nogil:
    cdef Tile tile = fetch_row(strip, row)
    cdef Py_ssize_t k, at, width = strip.rows.width
    cdef vec x
    for k in range((width + LANES - 1) // LANES):
        at = k * LANES
        if k < tile.whole:
            x = load(strip.centres + at)
        else:
            x = load_first(strip.centres + at, width - at, splat(0))
        x = (entry(tile, k, False) - x) * root
        store(strip.centred + slot * SIDE + at, x)
        store(strip.residuals + at, load(strip.residuals + at) + x * root)


cdef inline void add_patch(Factors factors, int vectors, double* totals) noexcept nogil:
    cdef vec[PATCH_ROWS * PATCH_VECTORS] sums
    cdef int row, v
    cdef double* at
    multiply_patch(factors, vectors, sums)
    for row in range(PATCH_ROWS):
        for v in range(vectors):
            at = totals + row * SIDE + v * LANES
            store(at, load(at) + sums[row * vectors + v])


cdef void add_square(Strip* left, Strip* right, Py_ssize_t terms, double* totals) noexcept nogil:
    cdef Py_ssize_t[PATCH_ROWS] rows
    cdef Py_ssize_t i, j, reach
    cdef Factors factors = Factors(NULL, &rows[0], SIDE * sizeof(double), NULL, SIDE, terms)
    for i in range(PATCH_ROWS):
        rows[i] = i * sizeof(double)
    for j from 0 <= j < right.rows.width by PATCH_VECTORS * LANES:
        for i from 0 <= i < left.rows.width by PATCH_ROWS:
            factors.left, factors.right = <char*> (left.centred + i), right.centred + j
            reach = min(right.rows.width, i + PATCH_ROWS if left == right else SIDE) - j
            if reach > 2 * LANES:
                add_patch(factors, 3, totals + i * SIDE + j)
            elif reach > LANES:
                add_patch(factors, 2, totals + i * SIDE + j)
            elif reach > 0:
                add_patch(factors, 1, totals + i * SIDE + j)


cdef bint scatter_block(const void* address, Block* block) noexcept nogil:
    cdef const Scatter* job = <const Scatter*> address
    cdef Py_ssize_t piece = block.index // (job.down * job.across)
    cdef Py_ssize_t top = block.index // job.across % job.down * SIDE
    cdef Py_ssize_t start = block.index % job.across * SIDE, first = piece * job.piece
    cdef Py_ssize_t i, j, row, terms = 0, count = min(job.piece, job.tables[0].count - first)
    if count <= 0 or (job.symmetric and start > top):
        return True
    cdef Rows* weights = cut(block, &job.weights, first, count, 0, 1)
    cdef Strip other, left = strip_of(block, job, 0, top, first, count)
    cdef Strip* right = &left
    if not (job.symmetric and start == top):
        other, right = strip_of(block, job, 1, start, first, count), &other
    cdef double* totals = zeros_in(block, SIDE * SIDE)
    cdef double root
    for row in range(count):
        root = sqrt(scalar_at(weights, row)) if weights else 1
        if root > 0:
            centre_row(&left, row, root, terms)
            if right == &other:
                centre_row(right, row, root, terms)
            terms += 1
        if terms == CHUNK or row == count - 1:
            add_square(&left, right, terms, totals)
            terms = 0
    cdef Py_ssize_t height = job.tables[0].width, width = job.tables[1].width, pitch = width + 1
    cdef double* part = job.parts + piece * (height + 1) * pitch
    for i in range(left.rows.width):
        for j in range(i + 1 if right == &left else right.rows.width):
            part[(top + i) * pitch + start + j] += totals[i * SIDE + j]
            if job.symmetric:
                part[(start + j) * pitch + top + i] = part[(top + i) * pitch + start + j]
        if not start:
            part[(top + i) * pitch + width] += left.residuals[i]
    for j in range(right.rows.width if top == (job.down - 1) * SIDE else 0):
        part[height * pitch + start + j] += right.residuals[j]
    return True


def add_scatter(
    cnp.ndarray parts, cnp.ndarray x, cnp.ndarray y, cnp.ndarray x_centres, cnp.ndarray y_centres,
    cnp.ndarray weights,
):
    """Add to each of `parts` the weighted products of one piece of the rows, about the centres.

    A part's last column and last row take the weighted sums of the centred `x` and `y` themselves.
    """
    cdef Scatter job
    cdef Py_ssize_t pieces = len(parts)
    describe_rows(&job.tables[0], x, False)
    describe_rows(&job.tables[1], y, False)
    describe_rows(&job.weights, weights, True)
    job.centres[0] = <double*> cnp.PyArray_DATA(x_centres)
    job.centres[1] = <double*> cnp.PyArray_DATA(y_centres)
    job.symmetric, job.parts = x is y, <double*> cnp.PyArray_DATA(parts)
    job.piece = (len(x) - 1) // pieces + 1
    job.down, job.across = (len(x_centres) - 1) // SIDE + 1, (len(y_centres) - 1) // SIDE + 1
    cdef double work = READ * len(x) * len(x_centres) * len(y_centres)
    launch(scatter_block, &job, one_by_one(pieces * job.down * job.across, work))
