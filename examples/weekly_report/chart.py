"""Draws the report's chart."""

import io
import threading
from decimal import ROUND_HALF_UP, Decimal

from .sales import Sales, region_figures

# Matplotlib shares caches between figures and does not promise that they are thread-safe.
_DRAWING = threading.Lock()


def draw_chart(sales: Sales) -> bytes:
    """Returns a PNG of each region's revenue, largest first, beside that of the previous week."""
    with _DRAWING:
        return _draw(sales)


def _draw(sales: Sales) -> bytes:
    # Only the process that draws imports matplotlib. It avoids pyplot, whose state is global.
    from matplotlib.figure import Figure

    regions = sorted((region_figures(sales, name) for name in sales.regions), key=lambda each: -each.revenue)
    series = [("This week", "#1F4E79", [each.revenue for each in regions])]
    if sales.previous_week:
        series.append(("Previous week", "#B8C7D6", [each.previous_revenue or Decimal(0) for each in regions]))
    font_size = 9 if len(regions) <= 16 else 5
    figure = Figure(figsize=(6.5, min(0.7 + 0.45 * len(regions), 8)), dpi=200, layout="constrained")
    axes = figure.subplots()
    height = 0.76 / len(series)
    for index, (label, colour, values) in enumerate(series):
        rows = [row - 0.38 + height * (index + 0.5) for row in range(len(regions))]
        bars = axes.barh(rows, [float(value) for value in values], height, color=colour, label=label)
        amounts = [f"{value.quantize(Decimal(1), ROUND_HALF_UP):,}" for value in values]
        axes.bar_label(bars, amounts, padding=3, fontsize=font_size - 1, color="#404A54")
    names = [each.region if len(each.region) <= 30 else each.region[:29] + "…" for each in regions]
    axes.set_yticks(range(len(regions)), names, fontsize=font_size, parse_math=False)
    axes.set_ylim(len(regions) - 0.5, -0.5)
    axes.set_xticks([])
    axes.margins(x=0.15)
    axes.tick_params(length=0, pad=6)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=8)
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()
