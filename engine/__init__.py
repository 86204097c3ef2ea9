"""One model: loading, the KV cache, batching, sampling and text out. Imports no Ray."""
