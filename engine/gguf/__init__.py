"""Reads GGUF files into transformers' terms: a config, a tokenizer and named tensors."""
