# Columns of whole numbers as byte codes: each value less an origin, with unused codes closed up.
#
# Needs: tiles/runs.pxi, and CHUNK

from libc.stdlib cimport llabs
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, launch, plan
from fastprml._native.simd.vector cimport (
    LANES, all_lanes, floor, is_nan, load, mask, prefetch, select, splat, vec,
)

cdef enum:
    GAP = 255  # before `close_up`
    BAND = 4096  # columns of a table in C order that are encoded together


cdef inline bint encode_run(
    Run run, Py_ssize_t first, Py_ssize_t count, double origin, uint8_t* codes
) noexcept nogil:
    cdef double buffer[CHUNK]
    cdef int32_t whole[CHUNK]
    cdef const int64_t* integers
    cdef const double* floats = buffer
    cdef uint64_t code, strays = 0, lowest = <uint64_t> <int64_t> origin
    cdef Py_ssize_t i, padded = (count + LANES - 1) // LANES * LANES
    cdef vec x, shifted
    cdef mask fits, fine = splat(0) == 0.0
    if run.encoding.kind == b"i" or not is_float(run.encoding) and run.encoding.size < 8:
        integers = read_run(run, first, count, <int64_t*> buffer)
        for i in range(count):
            code = <uint64_t> integers[i] - lowest
            strays |= code | (code + 1)
            codes[i] = <uint8_t> code
        return strays <= GAP
    if padded == count:
        floats = read_run(run, first, count, &buffer[0])
    else:
        copy_run(run, first, count, &buffer[0])
        for i in range(count, padded):
            buffer[i] = origin
    for i in range(padded // LANES):
        x = load(floats + i * LANES)
        shifted = x - origin
        fits = (floor(x) == x) & (shifted >= 0.0) & (shifted < <double> GAP)
        fine = fine & (fits | is_nan(x))
        store_integers(whole + i * LANES, select(fits, shifted, splat(GAP)))
    for i in range(count):
        codes[i] = <uint8_t> whole[i]
    return all_lanes(fine)


cdef double origin_of(Run column, Py_ssize_t rows) noexcept nogil:
    # The whole number that puts the column's first value in the middle of the codes.
    cdef double value = 0
    cdef Py_ssize_t i
    for i in range(rows):
        copy_run(column, i, 1, &value)
        if value == value:
            break
    return <int64_t> value - GAP // 2 if abs(value) < 2.0**52 else 0


cdef struct Codes:  # a row for each column
    uint8_t* start
    Py_ssize_t columns, rows, pitch


cdef inline Codes codes_in(cnp.ndarray codes) noexcept:
    return Codes(
        <uint8_t*> cnp.PyArray_DATA(codes), cnp.PyArray_DIM(codes, 0), cnp.PyArray_DIM(codes, 1),
        cnp.PyArray_STRIDE(codes, 0)
    )


cdef struct Subtraction:
    Run values  # along the first row
    Py_ssize_t row_stride, bands
    Codes codes
    const Py_ssize_t* chosen
    const double* origins
    atomic[bint]* misfits  # of each column


cdef bint encode_block(const void* address, Block* block) noexcept nogil:
    # An item is CHUNK rows of a band of columns. Items run along the array's memory.
    cdef const Subtraction* job = <const Subtraction*> address
    cdef Run values = job.values
    cdef bint by_rows = llabs(values.stride) < llabs(job.row_stride)
    cdef Py_ssize_t band = BAND if by_rows else 1, height = 128 if by_rows else CHUNK
    cdef Py_ssize_t item, i, j, top, left, first, chunks = (job.codes.rows - 1) // CHUNK + 1
    cdef Py_ssize_t share
    cdef size_t ahead
    cdef Run column
    for item in range(block.start, block.stop):
        top = (item // job.bands if by_rows else item % chunks) * CHUNK
        left = (item % job.bands if by_rows else item // chunks) * band
        for first from top <= first < min(top + CHUNK, job.codes.rows) by height:
            for j in range(left, min(left + band, job.codes.columns)):
                if job.misfits[j].load():
                    continue
                # Each column fetches its share of the next tile.
                column = moved(values, job.chosen[j] * values.stride, job.row_stride)
                ahead = <size_t> column.start + (first + height) * job.row_stride
                if by_rows:
                    share = max(height * values.encoding.size // 64, 1)
                    ahead += job.chosen[j] % (height // share) * share * job.row_stride
                    for i in range(share):
                        prefetch(<const void*> (ahead + i * job.row_stride))
                for i in range(0, 0 if by_rows else height * values.encoding.size, 64):
                    prefetch(<const void*> (ahead + i))
                if not encode_run(
                    column, first, min(height, job.codes.rows - first), job.origins[j],
                    job.codes.start + j * job.codes.pitch + first
                ):
                    job.misfits[j].store(True)
    return True


def encode(cnp.ndarray values, cnp.ndarray chosen, cnp.ndarray codes):
    """codes[j, i] = values[i, chosen[j]] less an origin, or 255 for NaN.

    Returns, for each j, whether that is a whole number from 0 to 254 for each i.
    """
    cdef Subtraction job = Subtraction(
        last_axis(values), cnp.PyArray_STRIDE(values, 0), 0, codes_in(codes),
        <Py_ssize_t*> cnp.PyArray_DATA(chosen), NULL, NULL
    )
    cdef vector[double] origins = vector[double](job.codes.columns)
    cdef cnp.ndarray misfits = cnp.PyArray_ZEROS(
        1, <cnp.npy_intp*> &job.codes.columns, cnp.NPY_INT, 0
    )
    cdef Py_ssize_t j, band = BAND if abs(job.values.stride) < abs(job.row_stride) else 1
    for j in range(job.codes.columns):
        origins[j] = origin_of(
            moved(job.values, job.chosen[j] * job.values.stride, job.row_stride),
            min(job.codes.rows, 256)
        )
    job.bands, job.origins = (job.codes.columns - 1) // band + 1, origins.data()
    job.misfits = <atomic[bint]*> cnp.PyArray_DATA(misfits)
    launch(
        encode_block, &job,
        plan(
            job.bands * ((job.codes.rows - 1) // CHUNK + 1),
            0.3 * min(job.codes.rows, <Py_ssize_t> CHUNK) * min(band, job.codes.columns)
        )
    )
    return misfits == 0


cdef struct Closing:
    Codes codes
    int few
    bint allow_gaps
    uint8_t* fits
    int64_t* levels
    int64_t* symbols


cdef bint close_up_block(const void* address, Block* block) noexcept nogil:
    cdef const Closing* job = <const Closing*> address
    cdef Py_ssize_t i, j, rows = job.codes.rows
    cdef uint8_t* column
    cdef uint8_t low, past, top, span
    for j in range(block.start, block.stop):
        if not job.fits[j]:
            continue
        column = job.codes.start + j * job.codes.pitch
        low, past, top = GAP, 0, 0
        for i in range(rows):  # adding 1 wraps a gap round to 0
            low, top = min(low, column[i]), max(top, column[i])
            past = max(past, <uint8_t> (column[i] + 1))
        span = past - low if past else 0
        job.fits[j] = span <= job.few and (job.allow_gaps or top != GAP)
        for i in range(rows if job.fits[j] and (low or top == GAP) else 0):
            column[i] = min(<uint8_t> (column[i] - low), span)
        job.levels[j], job.symbols[j] = span, span + (top == GAP)
    return True


def close_up(
    cnp.ndarray codes, int few, bint allow_gaps, cnp.ndarray narrow, cnp.ndarray levels,
    cnp.ndarray symbols,
):
    """Shift each narrow row of what `encode` wrote to start at 0, and fill in its two sizes.

    Clears `narrow` for a row that has more than `few` levels, or a gap that is not allowed.
    """
    cdef Closing job = Closing(
        codes_in(codes), few, allow_gaps, <uint8_t*> cnp.PyArray_DATA(narrow),
        <int64_t*> cnp.PyArray_DATA(levels), <int64_t*> cnp.PyArray_DATA(symbols)
    )
    launch(close_up_block, &job, plan(job.codes.columns, 0.05 * job.codes.rows))
