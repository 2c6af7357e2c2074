"""Showing text and progress, in a terminal, a log or a notebook."""
