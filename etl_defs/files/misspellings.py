"""Telling a label that misspells a column's name from the name of another column."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from etl_defs.contracts.model import name_key

_MISSPELT = 0.82
"""The similarity from which a label is taken for a slip. That of net_amount to vat_amount is 0.78."""
_COMMON_WORDS = frozenset(
    re.findall(
        r"\w+",
        """age amount area at base by cash city class code cost count date day debit credit due end fee file first flag
        from gross group high hour id in item key kind last late lat lon left right level limit line link list load low
        mail max mean min mode month name net new next note old on open order out page paid part plan port post price
        rank rate role rule sale score site size source start state step sum tag tax term text tier time to total type
        unit user value vat week weight height width year zone eur usd gbp chf import export""",
    )
)
"""Each means something else than the others, so tax_date is no slip for tax_rate."""


def misspelling(name: str, labels: Iterable[str]) -> str | None:
    """The label that is most likely meant to be this name."""
    candidates = {_letters(label): label for label in labels}
    letters = _letters(name)
    swapped = (letters[:at] + letters[at + 1] + letters[at] + letters[at + 2 :] for at in range(len(letters) - 1))
    near = [*get_close_matches(letters, candidates, cutoff=_MISSPELT), *(key for key in swapped if key in candidates)]
    return next((candidates[key] for key in near if not _is_another_column(candidates[key], name)), None)


def _is_another_column(label: str, name: str) -> bool:
    """It has other digits, as address2 has for address1, or one common word in place of another."""
    if re.findall(r"\d", label) != re.findall(r"\d", name):
        return True
    label_words, name_words = _words(label), _words(name)
    return bool((label_words - name_words) & _COMMON_WORDS and (name_words - label_words) & _COMMON_WORDS)


def _words(name: str) -> set[str]:
    return set(re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name_key(name)) or name
