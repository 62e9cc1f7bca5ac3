"""Runs one everyday job with etl-defs. Each checks every record, and keeps those that fail."""

import os
import sys
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

import etl_defs as etl


class Parcel(etl.Contract):
    parcel: etl.NonEmpty
    account: int
    recipient: str
    address: str
    town: str
    service: Literal["standard", "express", "freight"]
    pieces: int = Field(ge=1)
    price: Decimal = Field(max_digits=12, decimal_places=2)
    booked: date
    scanned: datetime
    insured: bool
    remark: str | None


class KeyedParcel(Parcel):
    parcel: Annotated[etl.NonEmpty, etl.Unique]


class Depot(BaseModel):
    town: str
    dock: int


class RoutedParcel(Parcel):
    depot: Depot
    labels: list[str]


LOCAL_PARCEL = {
    "fields": [
        *({"name": name, "type": "string"} for name in ("parcel", "recipient", "address", "town", "service", "remark")),
        *({"name": name, "type": "integer"} for name in ("account", "pieces")),
        {"name": "price", "type": "number", "decimalChar": ","},
        {"name": "booked", "type": "date", "format": "%d.%m.%Y"},
        {"name": "scanned", "type": "datetime"},
        {"name": "insured", "type": "boolean"},
    ]
}
PATHS = {"files": "in/*.csv", "workbook": "in.xlsx"}
PATHS |= dict.fromkeys(["json", "nested"], "in.jsonl") | dict.fromkeys(["sql", "python"], "in.parquet")
CONTRACTS = {"windows": LOCAL_PARCEL, "unique": KeyedParcel, "nested": RoutedParcel}


def address_label(parcel: dict[str, Any]) -> dict[str, Any]:
    return parcel | {"recipient": parcel["recipient"].title()}


def build(g: etl.Graph, job: str) -> None:
    source = etl.FileSource(PATHS.get(job, "in.csv"), encoding="windows-1252" if job == "windows" else None)
    parcels = g.source("parcels", source).validate(
        "valid", CONTRACTS.get(job, Parcel), dead_letter=etl.FileSink("rejected.parquet", mode="replace")
    )
    if job == "sql":
        parcels = parcels.filter("insured", "insured").map("charge", {"price": "price * pieces"})
        parcels = parcels.map("route", {"route": "lower(town) || '/' || service", "year": "year(booked)"})
    if job == "python":
        parcels = parcels.apply("label", address_label)
    parcels.sink("out", etl.FileSink("etl.parquet"))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    etl.run(etl.Pipeline("everyday", lambda g: build(g, sys.argv[2])))
