"""Answers each item of a list on its own."""
