"""Frozen records. What a bundle stores is built from these, so fields may be added but never renamed."""
