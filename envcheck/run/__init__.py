"""One run: open the targets, collect their facts, and evaluate them. Start at `pipeline.py`."""
