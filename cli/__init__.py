"""The `skelter` command."""
