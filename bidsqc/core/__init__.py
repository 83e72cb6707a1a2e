"""The types, errors and registries that every other package shares."""
