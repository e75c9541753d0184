"""Writing, masking and reading bundles."""
