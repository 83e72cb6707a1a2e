"""Models that turn metrics into verdicts, and their training."""
