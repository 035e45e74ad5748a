# What a fit keeps between its passes over the data.
#
# The basis is Newton's: P[0] = 1 and P[k] = P[k-1] (x - node[k-1]) scale[k], while scale[0]
# multiplies the roots of the weights. With several variables, a tree says which earlier term and
# which variable take the place of P[k-1] and x.
#
# A lane is a series, so a tile of LANES series is solved at the price of one. A lone series fills
# every lane.
#
# Needs: reading.pxi

from libc.stdint cimport int16_t

from fastprml._native.polynomial.products cimport triangle
from fastprml._native.polynomial.tallies cimport log_present, minus_lightest
from fastprml._native.simd.double_double cimport dd
from fastprml._native.simd.sums cimport lane_numbers
from fastprml._native.simd.vector cimport is_nan, mask, select, splat, vec

cdef enum Stage:  # the pass that a tile waits for
    SEARCH  # for nodes among all the rows
    SUMS  # in float64
    EXACT_RESIDUALS  # the same, of residuals that are found in double-double
    EXACT_SUMS  # all in double-double
    DONE

cdef enum Failure:  # as in fastprml.polynomial._records
    SOLVED, NOT_FINITE, TOO_FEW, INACCURATE, OUT_OF_RANGE

cdef enum:  # what a pass gathers about the rows, beside the products
    COUNT, LOG_ROOTS, MINUS_LOWEST, HIGHEST, MINUS_LIGHTEST, TALLIES

cdef enum:  # columns of the tree, as in fastprml.polynomial._monomials
    PARENT, VARIABLE, POWER, LOWER

cdef struct Model:
    int degree
    int variables
    int terms
    const int16_t* tree  # NULL for one variable
    int first  # 1 where P[0] is left out, and node[0] is the zero of x
    double ridge_root
    int first_penalized
    double zero  # where the caller's x is 0
    double unit  # how far the caller's x = 1 is from there

cdef struct Design:  # all that does not depend on y. Matrices are terms x terms, by rows.
    vec tallies[TALLIES]
    vec rank  # distinct x found, up to `terms`
    vec condition  # what errors in the Gram matrix are multiplied by
    vec solve_condition  # the same for errors made in solving
    vec reach  # what errors are multiplied by where a light row may lie
    vec freedom
    vec failure
    vec* node
    vec* node_root  # of the weight of the row that the node came from, or 0
    vec* node_row
    vec* scale
    vec* norm  # of each term over the data
    dd* gram
    dd* to_powers  # column k: the coefficients of P[k]
    dd* whitener  # upper triangular F, with F F' the inverse of the penalised Gram matrix
    double roundoff  # of the Gram matrix

cdef struct Batch:
    vec y_scale  # a power of two that keeps squares in range
    vec residual_sum
    vec explained_sum
    dd total_sum
    vec failure
    Source x, y, weights
    Design* design
    dd* coefficients  # of the basis, for y times y_scale
    vec* totals  # of the last pass: TALLIES vectors, then the sums
    Py_ssize_t start  # the number of its first series
    int series
    int passes
    int rescalings
    Stage stage
    bint needs_gram
    bint searched

cdef struct Problem:
    Model model
    Py_ssize_t rows
    Weighting weighting
    bint omit
    bint across  # whether a pass has a series in each lane, or samples of one series
    bint exact  # whether it is small enough to use double-double throughout
    bint summarizing  # whether the values at the nodes will stand for the rows
    bint patient  # whether it may take the Gram matrix in double-double
    Py_ssize_t variable_step  # bytes from one variable of x to the next
    const double* bases  # of each of several variables
    Design* shared  # of every series, if they have the same

cdef struct Stretch:  # some rows of a pass
    # A unit is a tile if the lanes run across series, and else one series of the only tile.
    Batch** tiles
    int units
    int first_lane
    Py_ssize_t start, stop
    vec* table
    vec* partials
    Py_ssize_t size  # of a unit's partial sums

cdef double ROUNDOFF = 1.1102230246251565e-16


cdef inline int link(const Model* model, Py_ssize_t term, int column) noexcept nogil:
    return model.tree[term * (LOWER + model.variables) + column]


cdef inline int parent_of(const Model* model, int term) noexcept nogil:
    return link(model, term, PARENT) if model.tree else term - 1


cdef inline int variable_of(const Model* model, int term) noexcept nogil:
    return link(model, term, VARIABLE) if model.tree else 0


cdef inline int lower_of(const Model* model, int term, int variable) noexcept nogil:
    # The monomial with one power fewer of the variable, or -1.
    return link(model, term, LOWER + variable) if model.tree else term - 1


cdef inline Py_ssize_t sum_count(int terms, bint gram) noexcept nogil:
    # Each term times the residual, the residual squared, then the Gram matrix.
    return terms + 1 + (triangle(terms) if gram else 0)


cdef inline Py_ssize_t totals_size(int terms, bint gram) noexcept nogil:
    # A search keeps three vectors a term in the same space.
    return TALLIES + 2 * sum_count(terms, gram)


cdef inline dd* sums_in(const vec* totals) noexcept nogil:
    return <dd*> (totals + <int> TALLIES)


cdef inline Py_ssize_t vectors_for(size_t n_bytes) noexcept nogil:
    # A struct of vectors is not a whole number of them where they are aligned to less than that.
    return (n_bytes + sizeof(vec) - 1) // sizeof(vec)


cdef inline Py_ssize_t design_size(int terms) noexcept nogil:
    return vectors_for(sizeof(Design)) + 5 * terms + 6 * terms * terms


cdef inline Py_ssize_t tile_size(const Problem* problem) noexcept nogil:
    # Of what a tile points to.
    cdef int terms = problem.model.terms
    cdef bint own = problem.shared == NULL
    return 2 * terms + totals_size(terms, own) + (design_size(terms) if own else 0)


cdef void lay_out(const Problem* problem, Batch* tile, vec* memory) noexcept nogil:
    cdef int terms = problem.model.terms
    tile.coefficients = <dd*> memory
    tile.totals = memory + 2 * terms
    tile.design = problem.shared
    if problem.shared:
        return
    cdef Design* design = <Design*> (tile.totals + totals_size(terms, True))
    tile.design = design
    design.node = <vec*> (design + 1)
    design.node_root = design.node + terms
    design.node_row = design.node_root + terms
    design.scale = design.node_row + terms
    design.norm = design.scale + terms
    design.gram = <dd*> (design.norm + terms)
    design.to_powers = design.gram + terms * terms
    design.whitener = design.to_powers + terms * terms


cdef inline mask live_lanes(const Batch* tile) noexcept nogil:
    return lane_numbers() < <double> tile.series


cdef inline Place place_in(
    const Batch* tile, Py_ssize_t row, Py_ssize_t stop, int lane
) noexcept nogil:
    return Place(row, stop - row, lane, tile.series)


cdef inline void tally_roots(const vec* root, Py_ssize_t groups, vec* tallies) noexcept nogil:
    tallies[<int> LOG_ROOTS] = tallies[<int> LOG_ROOTS] + log_present(root, groups)
    tallies[<int> MINUS_LIGHTEST] = minus_lightest(root, groups, tallies[<int> MINUS_LIGHTEST])


cdef inline void read_design(
    const Problem* problem, const Batch* tile, Place place, const vec* y, int variables, vec* x,
    vec* root,
) noexcept nogil:
    # `y` is read only where missing values are omitted. An absent row gets x = 0.
    cdef mask missing[GROUP]
    cdef Source column
    cdef int u, v
    read_group(&tile.x, place, x)
    for v in range(1, variables):
        column = tile.x
        column.data += v * problem.variable_step
        read_group(&column, place, x + GROUP * v)
    if problem.omit:
        for u in range(GROUP):
            missing[u] = is_nan(y[u])
            for v in range(variables):
                missing[u] = missing[u] | is_nan(x[GROUP * v + u])
        read_roots(&tile.weights, problem.weighting, place, missing, root)
    else:
        read_roots(&tile.weights, problem.weighting, place, NULL, root)
    if problem.omit or problem.weighting != UNWEIGHTED:
        for v in range(variables):
            for u in range(GROUP):
                x[GROUP * v + u] = select(root[u] != 0.0, x[GROUP * v + u], splat(0))
    if problem.model.terms == 1:  # no term reads x, yet a bad x must spoil the sums
        for v in range(variables):
            for u in range(GROUP):
                root[u] = root[u] + x[GROUP * v + u] * 0.0
