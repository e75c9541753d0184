"""The known faults. Each file is one family, with its signs, its words and its remedies. All of it is pure.

A file here is found by itself; `core` holds what the families are declared with, and what applies them.
"""
