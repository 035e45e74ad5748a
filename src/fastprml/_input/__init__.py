"""From whatever users hold to what the kernels read. Every public function comes through here.

containers     any container, as values with their gaps      refusal        naming a bad entry
numbers        reals; and integers, kept exact               options        scalar arguments
times          datetimes and durations, with their clock     weights        sample weights
labels         labels, as codes and sorted levels            distributions  what sums to 1
tables         the columns of an array or a frame            output         the `out` argument
axes           matching rows, classes and dimensions by their labels
"""
