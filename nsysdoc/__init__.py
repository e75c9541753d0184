"""A wrapper and hang doctor for NVIDIA Nsight Systems."""

__version__ = "0.1.0"
