"""The tables and keys of a manifest, as pydantic models."""
