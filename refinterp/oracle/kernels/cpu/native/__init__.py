"""The loops, in numba. They are imported only when one has to be compiled.

A kernel is a function `(task, scratch, ...)` whose annotations give its argument types. It allocates nothing, raises
nothing and checks no bounds, so its machine code needs neither numba nor Python. Fast-math is never on.

The last argument of a kernel that computes is `stop`. Once that is set, the kernel returns without a result.
"""
