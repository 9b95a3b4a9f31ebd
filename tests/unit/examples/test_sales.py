"""The demo's reading of sales figures."""

from datetime import date
from decimal import Decimal
from importlib.resources import files

import pytest

from triga.examples.weekly_report.reading import MAX_BYTES, MAX_REGIONS, read_sales
from triga.examples.weekly_report.sales import Sale, SalesError, overview, region_figures

HEADER = "date,region,product,units,revenue\n"
CLEAN = HEADER + "2026-03-08,Zürich,Café,2,1000.50\n2026-03-15,North,Tea,1200,-20.00\n"
CLEAN_ROWS = (
    Sale(date(2026, 3, 8), "Zürich", "Café", 2, Decimal("1000.50")),
    Sale(date(2026, 3, 15), "North", "Tea", 1200, Decimal("-20")),
)


def read(*lines):
    return read_sales((HEADER + "\n".join(lines)).encode())


def respelled(first, second, *, old=("2026-03-08", "2026-03-15")):
    return CLEAN.replace(old[0], f'"{first}"').replace(old[1], f'"{second}"').encode()


def test_the_sample_gives_the_figures_that_its_rows_add_up_to():
    sales = read_sales(files("triga.examples.weekly_report").joinpath("sales.csv").read_bytes())
    totals, south = overview(sales), region_figures(sales, " SOUTH ")
    assert (totals.week_start, totals.week_end) == (date(2026, 3, 9), date(2026, 3, 15))
    assert totals.regions == ["East", "North", "South", "West"]
    assert (totals.revenue, totals.previous_revenue) == (Decimal("33275.90"), Decimal("30079.60"))
    assert south.model_dump(mode="json") == {
        "region": "South",
        "revenue": "6919.50",  # 2920.50 + 1115.50 + 2883.50
        "units": 45 + 46 + 73,
        "previous_revenue": "7615.25",  # 2920.50 + 1139.75 + 3555.00
        "change_percent": "-9.1",
        "share_percent": "20.8",
        "best_product": "Grinder",
    }


def test_each_week_is_seven_days_long():
    totals = overview(
        read(
            "2026-03-01,Old,Tea,1,5000",
            "2026-03-02,North,Tea,1,30",
            "2026-03-08,North,Tea,1,50",
            "2026-03-09,North,Tea,1,60",
            "2026-03-15,north,Cake,1,70",
            "2026-03-15,NORTH,TEA,1,20",
        )
    )
    assert (totals.revenue, totals.previous_revenue, totals.change_percent) == (150, 80, Decimal("87.5"))
    assert (totals.regions, totals.best_product) == (["North"], "Tea")


def test_one_week_has_no_change():
    totals = overview(read("2026-03-15,North,Tea,1,0.1", "2026-03-15,North,Tea,1,0.2"))
    assert (totals.revenue, totals.previous_revenue, totals.change_percent) == (Decimal("0.3"), None, None)


def test_regions_that_opened_or_closed():
    sales = read("2026-03-08,Closed,Tea,1,10", "2026-03-15,Opened,Tea,1,10")
    closed, opened = region_figures(sales, "Closed"), region_figures(sales, "Opened")
    assert (closed.revenue, closed.change_percent, closed.best_product) == (0, -100, None)
    assert (opened.previous_revenue, opened.change_percent, opened.share_percent) == (0, None, 100)


def test_an_unknown_region_lists_the_known_ones():
    with pytest.raises(SalesError, match=r"'Mars'.*North, Zürich"):
        region_figures(read_sales(CLEAN.encode()), "Mars")


@pytest.mark.parametrize(
    "data",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace(",", separator).encode() for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", ending).encode() for ending in ("\r\n", "\r", "\n\n,,,,\n", ",\n")),
        CLEAN.replace(",", ";").replace("1000.50", "1.000,50 €").replace(".00\n", ",00 €\n").encode("cp1252"),
        CLEAN.replace(HEADER, "Order_Date,REGION,Item,Qty,Revenue (USD)\n").encode(),
        f"Sales, March\n\n{CLEAN}".encode(),
        f"{CLEAN}{HEADER}".encode(),
        f"{CLEAN}Total,,,1202,980.50".encode(),
        f"{CLEAN},,,,980.50".encode(),
        CLEAN.replace("2026-03-15", ",Subtotal,,2,1000.50\n2026-03-15").encode(),
        respelled("8/3/2026", "15/3/2026"),
        respelled("3/8/26", "3/15/26"),
        respelled("08.03.2026", "15.03.2026"),
        respelled("8-Mar-26", "Sunday, March 15th, 2026"),
        respelled("20260308", "2026-03-15T23:30:00Z"),
        respelled("$1,000.50", "($20.00)", old=("1000.50", "-20.00")),
        respelled("1\N{NO-BREAK SPACE}000,50", "20-", old=("1000.50", "-20.00")),
        respelled("1.0005E+03", "-20.000000000000004", old=("1000.50", "-20.00")),
    ],
    ids=lambda _: "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data):
    assert read_sales(data).rows == CLEAN_ROWS


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["03/04/2026,N,Tea,1,5"], "Line 2: '03/04/2026' could mean 2026-03-04 or 2026-04-03"),
        (["13/04/2026,N,Tea,1,5", "04/14/2026,N,Tea,1,5"], "Line 3: .* unlike the dates before it"),
        (["2026-02-30,N,Tea,1,5"], "Line 2: .* is not a date"),
        (["March 2026,N,Tea,1,5"], "Line 2: .* is not a date"),
        (["2026-03-15,N,Tea,1,1.234"], "Line 2: '1.234' could mean 1.234 or 1234"),
        (["2026-03-15,N,Tea,1,1.5", '2026-03-15,N,Tea,1,"1,5"'], "Line 3: .* unlike the numbers before it"),
        (["2026-03-15,N,Tea,1,NaN"], "Line 2: 'NaN' is not a number"),
        (["2026-03-15,N,Tea,1,5k"], "Line 2: '5k' is not a number"),
        (["2026-03-15,N,Tea,1.5,5"], "Line 2: .* Write a whole number"),
        (["2026-03-15,N,Tea,1,$5", "2026-03-15,N,Tea,1,€5"], "Line 3: .* Use one currency"),
        (["2026-03-15,N,Tea,1,1,234.50"], "Line 2 has more cells"),
        (['2026-03-15,"N\nE",Tea,1,5', "", "2026-03-15,,Tea,1,5"], "Line 5 has no region"),
        ([",,,3,"], "Line 2 has no date"),
        (['2026-03-15,"N,Tea,1,5', "2026-03-15,N,Tea,1,5"], "Line 2 .* quotes"),
        (["2026-03-15,N,Tea,1,5", "Total,,,1,9"], "Line 3 .* add up to 5"),
        ([], "no sales"),
        ([f"2026-03-15,R{n},Tea,1,5" for n in range(MAX_REGIONS + 1)], "Line 52: .* limit of 50 regions"),
        (["x" * MAX_BYTES], "over the limit"),
    ],
)
def test_a_doubtful_row_is_refused_with_its_line_and_cause(lines, message):
    with pytest.raises(SalesError, match=message):
        read(*lines)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no column for date"),
        (b"Title\ndate,region,product,units\n", "Line 2: .* no column for revenue"),
        (b"date,region,product,units,revenue,Revenue (net)\n", "two columns are called 'revenue'"),
        (bytes(range(256)), "Save it as 'CSV UTF-8'"),
    ],
)
def test_a_file_that_is_no_sales_table_is_refused(data, message):
    with pytest.raises(SalesError, match=message):
        read_sales(data)
