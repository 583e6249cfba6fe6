"""The float64 interpreter, its operators, their allowances and their kernels."""
