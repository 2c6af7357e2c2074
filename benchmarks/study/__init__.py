"""Checks of the five-case study: agreement with independent runs, and its claims."""
