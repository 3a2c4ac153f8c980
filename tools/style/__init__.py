"""The parts of `train_style.py`."""
