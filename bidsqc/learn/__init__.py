"""Verdicts, and the models that give them: training, evaluation and files."""
