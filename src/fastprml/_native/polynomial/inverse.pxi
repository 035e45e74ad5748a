# Reading curves backwards. Lanes hold readings, and each function takes several places for each.
#
# Between the turning points of a polynomial it is monotone, so its values there say how many roots
# it has and bracket each. The turning points need few digits; the roots come from the fit itself.
#
# Needs: evaluation.pxi, ranges.pxi

cimport numpy as cnp
from libc.math cimport M_PI, cos
from libc.string cimport memset

from fastprml._native.polynomial.products cimport triangle
from fastprml._native.run.pool cimport Block, launch, limited, plan, scratch
from fastprml._native.simd.vector cimport (
    EPSILON, INF, LANES, LARGEST, NOT_A_NUMBER, SMALLEST_NORMAL, absolute, any_lane, is_nan,
    load_first, mask, maximum, minimum, only, select, splat, square_root, store_first, vec,
)

cdef enum:
    FAR_PLACES = 5  # on each side of the fitted range, short of the end of the search

cdef struct Bracket:
    vec a, b, at_a, at_b
    vec share  # of the way from a to b, for the next trial

cdef struct Readings:
    Request curve, spread
    Fields basis, coefficients
    vec y, low, high
    vec reach, noise  # the band's half width is `reach * hypot(spread, noise)`
    const double* nodes  # Chebyshev's: those for the curve, then those for its square
    const vec* series  # what `chebyshev` sums
    int series_terms
    # Each of these is as long as the most places, and a group more.
    vec* places
    vec* trials
    vec* values
    vec* widths
    Bracket* brackets
    vec* derivatives

ctypedef void (*Function)(Readings* readings, const vec* places, int count) noexcept nogil


cdef void evaluate_places(
    const Readings* own, const Request* request, const vec* places, int count, vec* out
) noexcept nogil:
    cdef int i
    for i from 0 <= i < count by GROUP:
        evaluate_group(
            request, is_plain(request), Place(0, 1, ACROSS, LANES), own.basis, own.coefficients,
            places + i, out + i,
        )


cdef void miss(Readings* own, const vec* places, int count) noexcept nogil:
    # Like the next two, it fills `values`: here with the curve less the reading.
    cdef int i
    evaluate_places(own, &own.curve, places, count, own.values)
    for i in range(count):
        own.values[i] = own.values[i] - own.y


cdef void beyond_band(Readings* own, const vec* places, int count) noexcept nogil:
    # How far the reading lies outside the band, whose half widths go to `widths`.
    cdef vec larger, ratio
    cdef int i
    miss(own, places, count)
    evaluate_places(own, &own.spread, places, count, own.widths)
    for i in range(count):
        larger = maximum(own.widths[i], own.noise)
        ratio = minimum(own.widths[i], own.noise) / larger
        own.widths[i] = own.reach * larger * square_root(ratio * ratio + 1.0)
        own.values[i] = absolute(own.values[i]) - own.widths[i]


cdef void chebyshev(Readings* own, const vec* places, int count) noexcept nogil:
    # Clenshaw's sum at t / (1 - |t|), times (1 - |t|)^degree: the whole line, with no overflow.
    cdef vec t, rest, power, last, before
    cdef int i, k
    for i in range(count):
        t, rest = places[i], splat(1) - absolute(places[i])
        power, last, before = splat(1), splat(0), splat(0)
        for k in range(own.series_terms - 1, 0, -1):
            last, before = own.series[k] * power + (t + t) * last - rest * rest * before, last
            power = power * rest
        own.values[i] = own.series[0] * power + t * last - rest * rest * before


cdef inline mask differ_in_sign(vec a, vec b) noexcept nogil:
    # Zero counts as negative, and NaN as positive.
    return ((a <= 0.0) & ~(b <= 0.0)) | (~(a <= 0.0) & (b <= 0.0))


cdef inline void move_end(Bracket* own, vec x, vec at_x) noexcept nogil:
    # Chandrupatla's step: inverse interpolation where the three points allow it, or else halving.
    cdef mask crossed = differ_in_sign(at_x, own.at_a)
    cdef vec c = select(crossed, own.b, own.a), at_c = select(crossed, own.at_b, own.at_a)
    cdef vec b = select(crossed, own.a, own.b), at_b = select(crossed, own.at_a, own.at_b)
    cdef vec span = (x - b) / (c - b), rise = (at_x - at_b) / (at_c - at_b), fall = splat(1) - rise
    cdef vec parabola = at_x / (at_c - at_b) * (
        (c - x) / (b - x) * at_b / (at_c - at_x) - at_c / (at_b - at_x)
    )
    cdef mask is_smooth = (rise * rise < span) & (fall * fall < splat(1) - span)
    own[0] = Bracket(x, b, at_x, at_b, select(is_smooth, parabola, splat(0.5)))


cdef void close_brackets(Function function, Readings* own, int count, vec scale) noexcept nogil:
    # Brings both ends of each to the root between them, to within a rounding of it or of `scale`.
    cdef Bracket* bracket
    cdef vec width, least, middle
    cdef mask is_open
    cdef bint any_open = True
    cdef int i
    while any_open:
        any_open = False
        for i in range(count):
            bracket = own.brackets + i
            width = bracket.b - bracket.a
            # A step of at least the tolerance closes the bracket from the far side too.
            least = maximum(absolute(bracket.a), scale) * EPSILON / absolute(width)
            is_open, middle = least < 1.0, bracket.a + width * 0.5
            least = minimum(least, splat(0.5))
            least = minimum(maximum(bracket.share, least), splat(1) - least)
            own.trials[i] = select(is_open, bracket.a + width * least, middle)
            bracket.a = select(is_open, bracket.a, middle)
            bracket.b = select(is_open, bracket.b, middle)
            any_open |= any_lane(is_open)
        if any_open:
            function(own, own.trials, count)
            for i in range(count):
                move_end(own.brackets + i, own.trials[i], own.values[i])


cdef inline vec place_at(const Readings* own, vec scaled) noexcept nogil:
    # Where the fitted range is [-1, 1].
    cdef vec place = own.low * 0.5 + own.high * 0.5 + (own.high * 0.5 - own.low * 0.5) * scaled
    return minimum(maximum(place, splat(-LARGEST / 2)), splat(LARGEST / 2))


cdef void place_nodes(Readings* own, const double* nodes, int terms) noexcept nogil:
    cdef int j
    for j in range(terms):
        own.places[j] = place_at(own, splat(nodes[j]))


cdef void differentiate(Readings* own, const double* nodes, int terms) noexcept nogil:
    # From `values` at the nodes, each derivative's Chebyshev series, up to a factor. That of k
    # terms starts at triangle(k - 1).
    cdef vec* series = own.derivatives + triangle(terms - 1)
    cdef vec* slopes
    cdef vec size
    cdef double last, before
    cdef int j, k, length
    memset(series, 0, terms * sizeof(vec))
    for j in range(terms):
        last, before = nodes[j], 1
        for k in range(1, terms):
            series[k] = series[k] + own.values[j] * last
            last, before = 2 * nodes[j] * last - before, last
    for length in range(terms - 1, 0, -1):
        slopes, size = series - length, splat(SMALLEST_NORMAL)
        for k in range(length, 0, -1):
            slopes[k - 1] = series[k] * (2.0 * k) + (slopes[k + 1] if k + 1 < length else splat(0))
            size = maximum(size, absolute(slopes[k - 1]))
        slopes[0], series, size = slopes[0] * 0.5, slopes, splat(1) / size
        for k in range(length):
            slopes[k] = slopes[k] * size


cdef int find_turns(Readings* own, const double* nodes, int terms, double limit) noexcept nogil:
    # Of the polynomial with `values` at the nodes, within `limit` half ranges of the middle. They
    # fill `places` in order, between those two ends. The roots of each derivative bracket those of
    # the one before. A lane with fewer turns than another has some other place instead.
    cdef int count = 0, known, length, i
    cdef vec end = splat(limit / (1 + limit))
    cdef mask crosses
    differentiate(own, nodes, terms)
    own.places[0] = -end
    for length in range(2, terms):
        own.series, own.series_terms = own.derivatives + triangle(length - 1), length
        own.places[count + 1], known, count = end, count + 2, 0
        chebyshev(own, own.places, known)
        for i in range(known - 1):
            crosses = differ_in_sign(own.values[i], own.values[i + 1])
            own.brackets[count] = Bracket(
                own.places[i], select(crosses, own.places[i + 1], own.places[i]), own.values[i],
                own.values[i + 1], splat(0.5),
            )
            count += any_lane(crosses)
        close_brackets(chebyshev, own, count, splat(0.5))
        for i in range(count):
            own.places[i + 1] = own.brackets[i].a
    own.places[count + 1] = end
    for i in range(count + 2):
        own.places[i] = place_at(own, own.places[i] / (splat(1) - absolute(own.places[i])))
    return count + 2


cdef vec find_root(Readings* own) noexcept nogil:
    # In the fitted range: NaN if there is none, and infinity if there is more than one.
    cdef int terms = own.curve.terms, count, i
    cdef vec size = splat(0), roots = splat(0), here, before
    cdef Bracket* bracket = own.brackets
    cdef mask touches, crosses, is_flat
    place_nodes(own, own.nodes, terms)
    miss(own, own.places, terms)
    count = find_turns(own, own.nodes, terms, 1)
    own.places[0], own.places[count - 1] = own.low, own.high
    miss(own, own.places, count)
    for i in range(count):
        size = maximum(size, absolute(own.values[i] + own.y))
    bracket[0] = Bracket(splat(NOT_A_NUMBER), splat(0), splat(0), splat(0), splat(0.5))
    before, is_flat = splat(NOT_A_NUMBER), size == size
    for i in range(count):
        # A reading within rounding of the curve at an end or a turn is at that place. Rounding
        # spreads a multiple root over several turns, which count as one.
        here = only(~(absolute(own.values[i]) <= size * (8 * EPSILON)), own.values[i])
        touches = (here == 0.0) & (before != 0.0)
        crosses = ((before < 0.0) & (here > 0.0)) | ((before > 0.0) & (here < 0.0))
        bracket.a = select(touches | crosses, own.places[i], bracket.a)
        bracket.b = select(
            crosses, own.places[max(i - 1, 0)], select(touches, own.places[i], bracket.b)
        )
        bracket.at_a = select(crosses, here, bracket.at_a)
        bracket.at_b = select(crosses, before, bracket.at_b)
        roots, is_flat = roots + only(touches | crosses, splat(1)), is_flat & (here == 0.0)
        before = here
    close_brackets(miss, own, 1, own.high * 0.25 - own.low * 0.25)
    return select((roots > 1.0) | is_flat, splat(INF), bracket.a)


cdef int mark_band(Readings* own, vec root) noexcept nogil:
    # Fills `places` with some between which the reading enters or leaves the band at most once.
    # Past the ends that `find_turns` gives, an interval counts as unbounded.
    cdef double[FAR_PLACES] far = [2, 2.0**3, 2.0**6, 2.0**12, 2.0**24]
    cdef int terms = 2 * own.curve.terms - 1, count, i
    cdef const double* nodes = own.nodes + own.curve.terms
    cdef vec size = splat(SMALLEST_NORMAL)
    place_nodes(own, nodes, terms)
    beyond_band(own, own.places, terms)
    for i in range(terms):
        own.widths[i] = own.values[i] + own.widths[i] * 2.0
        size = maximum(size, own.widths[i])
    for i in range(terms):  # the squared miss less the squared half width, which is a polynomial
        own.values[i] = own.values[i] / size * (own.widths[i] / size)
    count = find_turns(own, nodes, terms, 2.0**40)
    for i in range(2 * FAR_PLACES):
        own.places[count + i] = place_at(own, splat(far[i // 2] if i % 2 else -far[i // 2]))
    count += 2 * FAR_PLACES
    own.places[count], own.places[count + 1], own.places[count + 2] = own.low, own.high, root
    return count + 3


cdef Bracket bracket_bound(const Readings* own, int count, double side) noexcept nogil:
    # The interval covers each place in the fitted range whose band holds the reading, and runs on
    # for as long as the band does. `side` is -1 for its lower end, and 1 for the upper.
    cdef vec held = splat(-INF), inner = splat(-INF), outer = splat(INF), place
    cdef vec at_inner = splat(0), at_outer = splat(1)
    cdef mask nearer
    cdef int i
    for i in range(count):
        nearer = (own.places[i] >= own.low) & (own.places[i] <= own.high) & (own.values[i] <= 0.0)
        held = select(nearer, maximum(held, own.places[i] * side), held)
    for i in range(count):
        place = own.places[i] * side
        nearer = ~(own.values[i] <= 0.0) & (place > held) & (place < outer)
        outer, at_outer = select(nearer, place, outer), select(nearer, own.values[i], at_outer)
    for i in range(count):
        place = own.places[i] * side
        nearer = (own.values[i] <= 0.0) & (place > inner) & (place < outer)
        inner, at_inner = select(nearer, place, inner), select(nearer, own.values[i], at_inner)
    inner = select(outer < INF, inner, splat(NOT_A_NUMBER))
    return Bracket(inner * side, outer * side, at_inner, at_outer, splat(0.5))


cdef void find_bounds(Readings* own, vec root, vec* bounds) noexcept nogil:
    cdef int count = mark_band(own, root), i
    beyond_band(own, own.places, count)
    cdef mask has_none = is_nan(own.values[count - 1])  # no root, or no degree of freedom
    own.values[count - 1] = minimum(own.values[count - 1], splat(0))  # in a band of no width too
    for i in range(2):
        own.brackets[i] = bracket_bound(own, count, 2 * i - 1)
    close_brackets(beyond_band, own, 2, own.high * 0.25 - own.low * 0.25)
    for i in range(2):
        bounds[i] = select(is_nan(own.brackets[i].a), splat(INF * (2 * i - 1)), own.brackets[i].a)
        bounds[i] = select(has_none, splat(NOT_A_NUMBER), bounds[i])


cdef struct Inversion:
    Request curve
    Fields design, coefficients, reach
    const Py_ssize_t* series
    const double* y
    const double* noise
    double* out
    Py_ssize_t rows


cdef void make_room(Readings* own, Block* block) noexcept nogil:
    cdef int terms = own.curve.terms, squared = 2 * terms - 1, j
    cdef int most = squared + 2 * FAR_PLACES + 4 + GROUP
    cdef double* nodes = <double*> scratch(block, (terms + squared) * sizeof(double))
    for j in range(terms):
        nodes[j] = cos(M_PI * (j + 0.5) / terms)
    for j in range(squared):
        nodes[terms + j] = cos(M_PI * (j + 0.5) / squared)
    own.nodes, own.places = nodes, <vec*> scratch(block, 4 * most * sizeof(vec))
    memset(own.places, 0, 4 * most * sizeof(vec))
    own.trials, own.values = own.places + most, own.places + 2 * most
    own.widths = own.places + 3 * most
    own.brackets = <Bracket*> scratch(block, most * sizeof(Bracket))
    own.derivatives = <vec*> scratch(block, triangle(squared) * sizeof(vec))
    own.spread.work = <vec*> scratch(block, GROUP * (terms + 1) * sizeof(vec))


cdef bint inversion_block(const void* address, Block* block) noexcept nogil:
    cdef const Inversion* job = <const Inversion*> address
    cdef int terms = job.curve.terms, lanes, i
    cdef int parts = 2 if job.curve.quantity == EXACT_VALUE else 1
    cdef Py_ssize_t size = DESIGN_SCALARS + 2 * terms + triangle(terms), row
    cdef vec* held = <vec*> scratch(block, (size + 2 * terms) * sizeof(vec))
    cdef vec found[3]
    cdef Readings own
    own.curve = own.spread = job.curve
    own.spread.quantity = SPREAD
    make_room(&own, block)
    for row from block.start <= row < block.stop by LANES:
        lanes = min(block.stop - row, <Py_ssize_t> LANES)
        own.basis = gather_fields(job.design, size, job.series + row, lanes, held)
        own.basis.data += DESIGN_SCALARS * LANES
        own.low, own.high = -held[MINUS_LOWEST], held[HIGHEST]
        own.coefficients = gather_fields(
            job.coefficients, parts * terms, job.series + row, lanes, held + size
        )
        gather_fields(job.reach, 1, job.series + row, lanes, &own.reach)
        own.y = load_first(job.y + row, lanes, splat(NOT_A_NUMBER))
        own.noise = load_first(job.noise + row, lanes, splat(NOT_A_NUMBER))
        own.curve.quantity = VALUE
        if parts == 2 and cancels_within(own.low, own.high, own.basis, own.coefficients, terms):
            own.curve.quantity = EXACT_VALUE
        found[0] = find_root(&own)
        find_bounds(&own, found[0], found + 1)
        for i in range(3):
            store_first(job.out + i * job.rows + row, lanes, found[i])
    return True


def read_backwards(
    int degree, cnp.ndarray design, cnp.ndarray solution, cnp.ndarray reach, cnp.ndarray series,
    cnp.ndarray y, cnp.ndarray noise, cnp.ndarray out,
):
    """Fill the rows of `out` with where each curve is `y`, and the ends of that place's interval.

    `reach` has a column for each series, and `series` is as in `evaluate_by_row`.
    """
    cdef int terms = degree + 1
    cdef Quantity quantity = EXACT_VALUE if has_low_parts(solution, terms) else VALUE
    cdef Inversion job = Inversion(
        Request(quantity, 0, terms, 1, source_of(y, 1), NULL), fields_of(design, 0, 0, 1),
        fields_of(solution, SOLUTION_SCALARS + terms, 0, 1), fields_of(reach, 0, 0, 1),
        <const Py_ssize_t*> cnp.PyArray_DATA(series), doubles(y), doubles(noise), doubles(out),
        cnp.PyArray_SIZE(y),
    )
    launch(inversion_block, &job, limited(plan(job.rows, 30.0 * terms * terms), 1, job.rows, 8))
