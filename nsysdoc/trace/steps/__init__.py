"""The steps of a trace: where they are, of which kinds, and what they consist of."""
