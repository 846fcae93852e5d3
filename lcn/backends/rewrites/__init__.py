"""Rewrites that run while a function compiles.

They come before the library's own, while expressions and their gradients still stand as they were
written. Layers fuse here and not when they are built, so that every intermediate result can still
be differentiated against or replaced.
"""
