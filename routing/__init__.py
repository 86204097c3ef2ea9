"""Decides which model writes which node. No I/O."""
