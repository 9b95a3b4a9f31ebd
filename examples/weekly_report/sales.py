"""The report's figures. "The week" is the seven days that end on the last date in the data."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import ROUND_HALF_UP, Decimal
from functools import cached_property
from typing import NamedTuple

from pydantic import BaseModel

from triga import ToolError


class SalesError(ToolError):
    """The sales file, or a question about it, is wrong. The message names the cause and the fix."""


class Sale(NamedTuple):
    day: date
    region: str
    product: str
    units: int
    revenue: Decimal


@dataclass(frozen=True)
class Sales:
    """The rows of a sales file. There is at least one, and each region and product is spelled one way."""

    rows: tuple[Sale, ...]

    @cached_property
    def last_day(self) -> date:
        return max(sale.day for sale in self.rows)

    @cached_property
    def week(self) -> list[Sale]:
        return [sale for sale in self.rows if (self.last_day - sale.day).days < 7]

    @cached_property
    def previous_week(self) -> list[Sale]:
        return [sale for sale in self.rows if 7 <= (self.last_day - sale.day).days < 14]

    @cached_property
    def regions(self) -> list[str]:
        """The regions that sold in either week, in alphabetical order."""
        return sorted({sale.region for sale in self.week + self.previous_week}, key=str.casefold)


class Figures(BaseModel):
    revenue: Decimal
    units: int
    previous_revenue: Decimal | None  # None if the data has no previous week.
    change_percent: Decimal | None  # None unless the previous revenue is above zero.
    best_product: str | None  # By revenue. None if nothing was sold.


class Overview(Figures):
    week_start: date
    week_end: date
    regions: list[str]
    # Where these two differ, the change compares periods of unequal length.
    days_with_sales: int
    previous_days_with_sales: int


class RegionFigures(Figures):
    region: str
    share_percent: Decimal | None  # Of the week's revenue. None unless that is above zero.


def overview(sales: Sales) -> Overview:
    return Overview(
        **dict(_figures(sales, sales.regions)),
        week_start=sales.last_day - timedelta(days=6),
        week_end=sales.last_day,
        regions=sales.regions,
        days_with_sales=len({sale.day for sale in sales.week}),
        previous_days_with_sales=len({sale.day for sale in sales.previous_week}),
    )


def region_figures(sales: Sales, region: str) -> RegionFigures:
    """Returns one region's figures for the week. Its name may be in any letter case."""
    name = next((name for name in sales.regions if name.casefold() == region.strip().casefold()), None)
    if name is None:
        raise SalesError(f"The report has no region {region!r}. Choose from: {', '.join(sales.regions)}.")
    figures = _figures(sales, [name])
    share = _percent(figures.revenue, of=_revenue(sales.week))
    return RegionFigures(**dict(figures), region=name, share_percent=share)


def _figures(sales: Sales, regions: list[str]) -> Figures:
    week = [sale for sale in sales.week if sale.region in regions]
    revenue = _revenue(week)
    previous = _revenue([sale for sale in sales.previous_week if sale.region in regions])
    by_product: defaultdict[str, Decimal] = defaultdict(Decimal)
    for sale in week:
        by_product[sale.product] += sale.revenue
    return Figures(
        revenue=revenue,
        units=sum(sale.units for sale in week),
        previous_revenue=previous if sales.previous_week else None,
        change_percent=_percent(revenue - previous, of=previous),
        best_product=max(sorted(by_product), key=by_product.__getitem__, default=None),
    )


def _revenue(rows: list[Sale]) -> Decimal:
    return sum((sale.revenue for sale in rows), Decimal("0.00"))


def _percent(part: Decimal, *, of: Decimal) -> Decimal | None:
    return (100 * part / of).quantize(Decimal("0.1"), ROUND_HALF_UP) if of > 0 else None
