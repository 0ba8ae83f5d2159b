"""Special functions, as formulas that every backend expands. Each takes and gives f64.

`fit.py` makes the polynomials in `coefficients.py`, and `tests/dialects/test_special.py` holds each function to mpmath.
"""
