# From the options that Python passes to a `Model`, and the records that a fit fills.
#
# Needs: reading.pxi, state.pxi, stages.pxi

cimport numpy as cnp
from libc.math cimport sqrt


cdef Model model_of(object options, cnp.ndarray tree=None) except *:
    cdef Model model
    cdef double ridge
    cdef bint intercept, penalize_intercept
    model.degree, intercept, ridge, penalize_intercept, model.zero, model.unit = options
    model.terms, model.variables = model.degree + 1, 1
    model.tree = NULL
    if tree is not None:
        model.terms, model.variables = cnp.PyArray_DIM(tree, 0), cnp.PyArray_DIM(tree, 1) - LOWER
        model.tree = <const int16_t*> cnp.PyArray_DATA(tree)
    model.first = not intercept
    model.ridge_root = sqrt(ridge)
    model.first_penalized = not penalize_intercept
    return model


cdef cnp.ndarray new_record(Py_ssize_t fields, Py_ssize_t columns, object empty=None):
    cdef cnp.npy_intp[2] shape = [fields, columns]
    cdef cnp.ndarray record
    if empty is None or columns == 1:
        record = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, False)
    else:
        record = empty((fields, columns), cnp.PyArray_DescrFromType(cnp.NPY_FLOAT64))
    cnp.PyArray_CLEARFLAGS(record, cnp.NPY_ARRAY_WRITEABLE)  # fits hand out views of it
    return record


cdef class Results:
    cdef readonly cnp.ndarray design, solution
    cdef Records records
    cdef object empty  # as `np.empty`, from a caller that reuses memory

    cdef int allocate(self, int terms, Py_ssize_t series, Results pilot, bint low_parts) except -1:
        if pilot is None:
            self.design = new_record(DESIGN_SCALARS + terms * (terms + 3), series, self.empty)
        else:
            self.design = pilot.design
        self.solution = new_record(SOLUTION_SCALARS + (2 + low_parts) * terms, series, self.empty)
        self.records = Records(
            doubles(self.design), doubles(self.solution), series, series, low_parts
        )
        return 0


cdef inline double value_cost(Py_ssize_t terms) noexcept nogil:
    # The nanoseconds that a value takes in one pass.
    return min((terms - 1) * (terms + 5) + 14, 2048) / 64.0
