# What the passes over a panel share: its settings, and the row_stats that they find about each row.
#
# z is a logit, x = z - (the peak of its row), e = 2^LIFT exp(x / T), t a target, c a class weight.
# x can overflow where a loss does not, so what is linear in x is kept at half its size.
#
# Needs: tiles/weights.pxi, tiles/panels.pxi

from fastprml._native.simd.exponential cimport ExpScale
from fastprml._native.simd.vector cimport LANES, fma, load, real, splat, vec


cdef extern from *:
    # Even 2^31 terms that are too small to keep under this lift add up to a negligible number.
    const int LIFT "(sizeof(REAL) == 4 ? 52 : 96)"


# What is known of each row. A sweep fills up to three in a row.
cdef enum:
    PEAK
    OTHER_PEAK  # of the second logits
    REST  # the sum of e below the peak. Without the peak's own term, a tiny loss keeps its digits.
    TIES  # the number of logits at the peak
    MOMENT
    SPREAD = MOMENT  # sum c x ε / 2K, in the sweeps of a smoothed loss
    OTHER_REST
    OTHER_TIES
    MASS  # sum t
    SHARE  # sum c t
    PICKED  # sum c t x / 2, or the logit of the label
    N_SUMS
    # What the passes that write take from each row.
    LABEL = N_SUMS
    VALUE
    GAIN  # the result is FACTOR (GAIN e - ...)
    TARGET_GAIN
    FACTOR
    LABEL_GRADIENT
    # The peaks of the next panel, found on the side while exp is worked out. NaN if they were not.
    NEXT_PEAK
    NEXT_OTHER_PEAK
    N_STATS


cdef struct Settings:
    ExpScale exp_scale
    real sharpness  # 1 / T
    real spread  # ε / K
    real highest  # the largest valid probability
    const real* class_weights
    Py_ssize_t class_step  # 0 where every class has weight 1


cdef struct Work:
    vec alignment  # for the arrays that follow
    double weights[MAX_ROWS]
    double indices[MAX_ROWS]
    real row_stats[N_STATS][MAX_ROWS]
    vec unfolded[4][MAX_LINES]
    Panel panel
    Settings settings
    Lines logits, other, result
    Ahead also_wanted  # the next targets or results
    real* buffers[3]  # for the logits and their results; for `other`; for the Hessian
    double* piece_stats  # where rows are cut into pieces: this one's, [N_SUMS][rows]
    Totals totals


# What a formula sees of one line of a panel.
cdef struct Line:
    bint across
    Settings settings
    const real* other
    real* result
    vec peak, other_peak, label, gain, target_gain, factor, special


cdef real[16] ONES = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]


cdef inline real lift() noexcept nogil:
    return <real> (1ULL << (LIFT // 2)) * <real> (1ULL << (LIFT // 2))


cdef inline real headroom() noexcept nogil:
    # Keeps a sum of e times the largest finite difference of logits from overflowing.
    return 1 / (lift() * <real> (1 << 20))


cdef inline vec row_stat(const real* row_stats, Py_ssize_t line, bint across) noexcept nogil:
    return load(row_stats + line * LANES) if across else splat(row_stats[line])


cdef inline vec at(const Work* work, int which, Py_ssize_t i) noexcept nogil:
    return load(work.row_stats[which] + i)


cdef inline vec rest_of(const Work* work, int which, Py_ssize_t i) noexcept nogil:
    # The sum of exp(x / T) over a row, less 1.
    return fma(at(work, which, i), splat(1 / lift()), at(work, which + 1, i) - 1.0)


cdef inline vec class_weight(const Line* line, Py_ssize_t i) noexcept nogil:
    if line.across:
        return splat(line.settings.class_weights[<size_t> i // LANES * line.settings.class_step])
    return load(line.settings.class_weights + i * line.settings.class_step)
