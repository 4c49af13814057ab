"""`tf-examples tune`: a search over recipe fields. Optuna samples, prunes and stores, and the engine trains.

Start reading at `command.py`.
"""
