"""Reads a document that is past the context, in parts."""
