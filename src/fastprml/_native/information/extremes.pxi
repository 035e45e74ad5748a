# The range of samples, from which edges and codes are made.
#
# Needs: tiles/operands.pxi, tiles/runs.pxi

cimport numpy as cnp
from libcpp.vector cimport vector

from fastprml._native.run.pool cimport Block, Plan, launch, limited, plan
from fastprml._native.simd.vector cimport (
    INF, LANES, NOT_A_NUMBER, lane_max, lane_min, load, maximum, minimum, select, splat, vec,
)

cdef enum:
    SCANNED = 2048  # samples that are decoded at a time

cdef double SCAN = 0.1  # nanoseconds to read a sample


cdef bint float_extremes(const void* operand, Block* block) noexcept nogil:
    cdef long double packed[SCANNED]
    cdef double buffer[SCANNED]
    cdef const double* samples
    cdef vec lows[4]
    cdef vec highs[4]
    cdef vec x
    cdef Run own
    cdef Py_ssize_t i, j, first, count
    for j in range(4):
        lows[j], highs[j] = splat(INF), splat(-INF)
    for first from block.start <= first < block.stop by SCANNED:
        count = min(block.stop - first, <Py_ssize_t> SCANNED)
        own = run_in(<const Operand*> operand, first, count, packed)
        if count == SCANNED:
            samples = read_run(own, 0, count, &buffer[0])
        else:
            samples = buffer
            copy_run(own, 0, count, &buffer[0])
            while count % (4 * LANES):
                buffer[count] = NOT_A_NUMBER
                count += 1
        for i in range(count // (4 * LANES)):
            for j in range(4):  # a comparison with NaN is false, which skips it
                x = load(samples + (4 * i + j) * LANES)
                lows[j] = select(x < lows[j], x, lows[j])
                highs[j] = select(x > highs[j], x, highs[j])
    block.part[0] = lane_min(minimum(minimum(lows[0], lows[1]), minimum(lows[2], lows[3])))
    block.part[1] = lane_max(maximum(maximum(highs[0], highs[1]), maximum(highs[2], highs[3])))
    return True


cdef inline uint64_t sign_flip(const Operand* operand) noexcept nogil:
    # Flipping the top bit orders unsigned numbers as signed ones.
    return 0 if operand.encoding.kind == b"i" else 1ULL << 63


cdef bint integer_extremes(const void* address, Block* block) noexcept nogil:
    cdef const Operand* operand = <const Operand*> address
    cdef long double packed[SCANNED]
    cdef int64_t buffer[SCANNED]
    cdef const int64_t* samples
    cdef uint64_t flip = sign_flip(operand)
    cdef int64_t x, low = (1ULL << 63) - 1, high = -low - 1
    cdef Py_ssize_t i, first, count
    for first from block.start <= first < block.stop by SCANNED:
        count = min(block.stop - first, <Py_ssize_t> SCANNED)
        samples = read_run(run_in(operand, first, count, packed), 0, count, &buffer[0])
        for i in range(count):
            x = <int64_t> (samples[i] ^ flip)
            low, high = min(low, x), max(high, x)
    (<int64_t*> block.part)[0], (<int64_t*> block.part)[1] = low, high
    return True


def extremes(cnp.ndarray samples):
    """The lowest and highest sample other than NaN, exactly; reversed if there is none."""
    cdef Walk walk
    cdef Operand operand
    plan_walk(&walk, samples, NO_AXIS, True)
    describe(&operand, samples, &walk, False)
    cdef Plan blocks = limited(plan(cnp.PyArray_SIZE(samples), SCAN), 1, 2**24, SCANNED)
    cdef vector[double] parts = vector[double](2 * blocks.count)
    cdef int64_t* integers = <int64_t*> parts.data()
    cdef bint floats = is_float(operand.encoding)
    cdef Py_ssize_t i
    blocks.parts, blocks.width = parts.data(), 2
    launch(float_extremes if floats else integer_extremes, &operand, blocks)
    for i in range(2, 2 * blocks.count, 2):
        if floats:
            parts[0], parts[1] = min(parts[0], parts[i]), max(parts[1], parts[i + 1])
        else:
            integers[0] = min(integers[0], integers[i])
            integers[1] = max(integers[1], integers[i + 1])
    if floats:
        return parts[0], parts[1]
    cdef uint64_t flip = sign_flip(&operand)
    if flip:
        return <uint64_t> integers[0] ^ flip, <uint64_t> integers[1] ^ flip
    return integers[0], integers[1]
