"""Contracts: pydantic models, pandera models and Table Schemas compile to one column model, and from there to SQL."""

from etl_defs.contracts.model import Check, Column, Conversion, ForeignKey, Pattern, Schema, name_key

__all__ = ["Check", "Column", "Conversion", "ForeignKey", "Pattern", "Schema", "name_key"]
