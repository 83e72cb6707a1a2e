"""Errors that reach the user as one sentence and an exit code."""

GATE_FAILED = 3


class BidsqcError(Exception):
    """A problem that the user can fix. The message names the cause."""

    exit_code = 1
    flags: frozenset[str] = frozenset()  # for the record of a scan that fails with this error


class NothingSelected(BidsqcError):
    exit_code = 18


class UsageError(BidsqcError):
    exit_code = 64


class DataError(BidsqcError):
    """A scan, table or model that was read but cannot be used."""

    exit_code = 65


class InputError(BidsqcError):
    """An input that is missing or unreadable."""

    exit_code = 66


class OutputError(BidsqcError):
    exit_code = 73


class NoBrainFound(DataError):
    """The image holds nothing that can be measured as a brain."""

    flags = frozenset({"no_brain_found"})


class Undefined(Exception):
    """One metric has no trustworthy value for this scan. The message becomes its reason."""
