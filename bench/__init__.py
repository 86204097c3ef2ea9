"""Measures Skelter beside other OpenAI-compatible servers."""
