"""The span of days that a delivery covers."""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal, Self

from etl_defs.errors import ConfigError

Every = Literal["month", "quarter", "year"]
_MONTHS: dict[Every, int] = {"month": 1, "quarter": 3, "year": 12}


@dataclass(frozen=True, order=True)
class Period:
    """The days that a delivery covers.

    Args:
        start: Its first day.
        end: Its last day.

    Example:
        >>> Period.parse("2026-Q1").end
        datetime.date(2026, 3, 31)
    """

    start: date
    end: date

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a period as people write it.

        Args:
            text: `2026`, `2026-Q1`, `2026-03`, or `FROM..TO` where each side is one of those or a day.

        Raises:
            ConfigError: The text is none of these, or the period ends before it starts.

        Example:
            >>> Period.parse("2026-01..2026-03").label
            '2026-Q1'
        """
        first, dots, last = text.strip().partition("..")
        try:
            period = cls(cls._side(first).start, cls._side(last if dots else first).end)
        except ValueError:
            raise ConfigError(
                f'"{text}" is not a period. Write 2026, 2026-Q1, 2026-03 or 2026-03-01..2026-03-15.'
            ) from None
        if period.end < period.start:
            raise ConfigError(f'The period "{text}" ends before it starts.')
        return period

    @classmethod
    def around(cls, day: date, every: Every) -> Self:
        """Find the month, quarter or year that holds a day.

        Args:
            day: Any day of the period.
            every: `month`, `quarter` or `year`.

        Example:
            >>> Period.around(date(2026, 5, 17), "quarter").label
            '2026-Q2'
        """
        first = day.month - (day.month - 1) % _MONTHS[every]
        last = first + _MONTHS[every] - 1
        return cls(date(day.year, first, 1), date(day.year, last, monthrange(day.year, last)[1]))

    @property
    def label(self) -> str:
        """The shortest text that `parse` reads as this period."""
        year, month = f"{self.start.year:04}", self.start.month
        labels: dict[Every, str] = {
            "year": year,
            "quarter": f"{year}-Q{(month + 2) // 3}",
            "month": f"{year}-{month:02}",
        }
        whole = (label for every, label in labels.items() if self.around(self.start, every) == self)
        return next(whole, f"{self.start}..{self.end}")

    @property
    def previous(self) -> Self:
        """The period that ends the day before: as many whole months, or else as many days."""
        end = self.start - timedelta(days=1)
        if self.start.day != 1 or self.end != self.around(self.end, "month").end:
            return type(self)(end - (self.end - self.start), end)
        first, last = (12 * day.year + day.month - 1 for day in (self.start, self.end))
        year, month = divmod(first - (last - first + 1), 12)
        return type(self)(date(year, month + 1, 1), end)

    def __str__(self) -> str:
        return self.label

    @classmethod
    def _side(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d{4})(?:-Q([1-4])|-(\d\d)(?:-(\d\d))?)?", text.strip().upper(), re.ASCII)
        if not match:
            raise ValueError(text)
        year, quarter, month, day = (None if part is None else int(part) for part in match.groups())
        assert year is not None
        if month is None:
            return cls.around(date(year, 3 * (quarter or 1), 1), "quarter" if quarter else "year")
        if day is None:
            return cls.around(date(year, month, 1), "month")
        return cls(date(year, month, day), date(year, month, day))
