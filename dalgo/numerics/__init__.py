"""Kernels and solvers on plain arrays."""
