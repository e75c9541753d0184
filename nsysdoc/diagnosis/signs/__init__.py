"""The signs of known faults. A rule in configs/rules.yaml names one as `module.function`.

Each takes a Scene, and returns a Sighting or None.
"""
