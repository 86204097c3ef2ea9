"""A forward pass as one compiled call, for x86 CPUs with AVX2 or AVX-512."""
