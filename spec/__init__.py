"""Speculation: what to draft, how much of it, and how to verify it."""
