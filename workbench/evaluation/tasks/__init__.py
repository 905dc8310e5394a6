"""The tasks, one a file. `judge.py` has their contract."""
