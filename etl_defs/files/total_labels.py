"""The words by which people and programs label a total."""

import re
from itertools import product

_PLACES = "sum|summa|suma|som|soma|somme"
"""Words for a total that also name people and places."""
_OPENING = "opening balance|beginning balance|starting balance|anfangssaldo|saldovortrag"
_FAMILIES = (
    ("grand|sub|sous|running|page|", " |-|", "totals|totalen|totaalen|totale|totali|totalt|totaal|totaux|total"),
    ("zwischen|gesamt|end|teil|seiten|", "summen|summe"),
    ("zwischen|gesamt|teil|", "ergebnis"),
    ("seiten|", "übertrag|uebertrag"),
    ("balance |", "carried |brought ", "forward|over"),
    ("closing|ending|final", " balance"),
    ("balance ", "b/|c/", "f|d"),
    ("end|schluss|zwischen", "saldo"),
    (f"gesamtbetrag|gesamt|insgesamt|kontostand|solde final|{_OPENING}|{_PLACES}",),
    ("razem|celkem|összesen|toplam|ukupno|i alt|yhteensä|итого|Σ|合計|合计|小計|小计",),
)
"""A word is one choice from each part of a family."""
WORDS = "|".join("".join(f"(?:{part})" for part in family) for family in _FAMILIES)
"""A pattern for both Python's `re` and RE2."""
SPELLINGS = tuple("".join(word) for family in _FAMILIES for word in product(*(part.split("|") for part in family)))
STARS = r"\*{1,6}"
"""SAP marks the levels of its subtotals with them."""
_QUALIFIER = (
    r"total|amount|importe|montant|due|net|gross|netto|brutto|all|overall|general|generale|général|geral|gesamt|ht|ttc"
    r"|eur|usd|gbp|chf|(?:19|20)\d\d|\(\d[^)]*\)"
)
_SCOPE = (
    r" (?:for|of|für|as at|as of) .*| (?:(?:from|to|von|auf) )?(?:page|seite|blatt) \d+| (?:\w{2,3} )?\d[\d./-]{7,9}"
)
_ONLY_TOTAL = re.compile(rf"(?i)\W*(?:(?:{_QUALIFIER})\W+)?(?:{WORDS})(?:\W*(?:{_QUALIFIER}))*(?:{_SCOPE}|\W*)")
_WITH_TOTAL = re.compile(rf"(?is)\W*(?:{WORDS})\b.*|.*\b(?:{WORDS})\W*|{STARS}(?:\s.*)?")
_LONGEST = 200


def mentions_total(text: str) -> bool:
    """Whether it starts or ends with a word for a total, as both "Total north" and "Total Fuels" do."""
    return len(text) <= _LONGEST and bool(_WITH_TOTAL.fullmatch(text))


def is_only_total(label: str) -> bool:
    """Whether it says "total" and no more than of what period, page or currency."""
    return bool(_ONLY_TOTAL.fullmatch(label))


def is_stars(label: str) -> bool:
    return label.startswith("*")


def is_also_a_name(label: str) -> bool:
    return bool(re.fullmatch(f"(?i){_PLACES}|{_OPENING}|total", label))


def is_name(label: str, *, in_record: bool, is_small: bool) -> bool:
    """Whether a word for a total names a payee, place or entry, in a full row that does not add up.

    `in_record` says that the row has a date or number of its own, and `is_small` that it is far below the sums.
    """
    if label == "TOTAL":  # As banks write the oil company.
        return in_record or is_small
    if label.casefold() == "total":
        return in_record and is_small
    return in_record or not is_also_a_name(label)
