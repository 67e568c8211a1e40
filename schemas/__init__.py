"""Column kinds, table readers, encodings, settings and stored formats. Only the names below are public."""

from incdt_schemas.errors import InputError

__all__ = ["InputError"]
