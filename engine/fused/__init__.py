"""A Llama forward pass as one compiled call, for CPUs with AVX-512 bf16."""
