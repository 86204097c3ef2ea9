"""Answers from open-weight language models, sooner."""
