"""Reading datasets and writing derivatives."""
