"""The parts of `boot.py`."""
