"""Files for the demo's contract of monthly balances, in each of its layouts."""

from collections.abc import Mapping

Balances = Mapping[str, int]
"""An amount for each account."""


def balances_file(layout: str, opening: Balances, closing: Balances, *, total_off_by: int = 0) -> bytes:
    rows = [(account, opening[account], closing[account]) for account in closing]
    total = sum(closing.values()) + total_off_by
    if layout == "german":
        lines = [f"{account};{_german(first)};{_german(last)}" for account, first, last in rows]
        return _text(["Konto;Eröffnung;Saldo", *lines, f"Summe;;{_german(total)}"]).encode("cp1252")
    if layout == "british":
        lines = [f"{account},{_british(first)},{_british(last)}" for account, first, last in rows]
        return _text(["Nominal,Brought forward,Carried forward", *lines, f"Total,,{_british(total)}"]).encode()
    lines = [f"{account}|{first:.2f}|{last:.2f}" for account, first, last in rows]
    return _text([*lines, f"TRL|{len(rows)}|{total:.2f}"]).encode()


def _german(amount: int) -> str:
    return f"{abs(amount):,.2f} {'H' if amount < 0 else 'S'}".translate(str.maketrans(",.", ".,"))


def _british(amount: int) -> str:
    return f'"{abs(amount):,.2f} {"CR" if amount < 0 else "DR"}"'


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
