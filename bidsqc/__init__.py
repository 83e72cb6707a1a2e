"""Quality control of brain MRI."""

__version__ = "0.1.0"
