"""How kernels are compiled, put together and shared between threads."""
