"""Packages with other libraries' names, which only PYTHONPATH brings into view."""
