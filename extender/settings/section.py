"""The base of every block of the settings file."""

from msgspec import Struct


class Section(Struct, rename="camel", frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A misspelt key is an error, not a silent default."""
