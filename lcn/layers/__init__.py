"""Layers in the style of the Theano tutorials: each has ``input``, ``output`` and ``params``."""
