"""The demo's chart and report."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import docx
import pytest

from triga.examples.weekly_report.chart import draw_chart
from triga.examples.weekly_report.document import count_images, write_document
from triga.examples.weekly_report.reading import MAX_REGIONS, read_sales
from triga.examples.weekly_report.sales import SalesError

PNG = b"\x89PNG\r\n\x1a\n"


def read(*lines):
    return read_sales("\n".join(["date,region,product,units,revenue", *lines]).encode())


SALES = read(
    "2026-03-08,North,Tea,10,1000",
    "2026-03-08,South,Tea,10,1000",
    "2026-03-15,North,Tea,8,750",
    "2026-03-15,South,Cake,12,1500.50",
)


def write(sales=SALES, **changes):
    return write_document(sales, **{"summary": "", "commentary": {}, "chart": None, "byline": ""} | changes)


def paragraphs(document):
    return [paragraph.text for paragraph in docx.Document(io.BytesIO(document)).paragraphs]


def test_the_table_comes_from_the_data_and_not_the_prose():
    (table,) = docx.Document(io.BytesIO(write(summary="Revenue was 9,999."))).tables
    assert [[cell.text for cell in row.cells] for row in table.rows] == [
        ["Region", "Revenue", "Previous week", "Change", "Units", "Best product"],
        ["South", "1,500.50", "1,000.00", "+50.1%", "12", "Cake"],
        ["North", "750.00", "1,000.00", "-25.0%", "8", "Tea"],
        ["Total", "2,250.50", "2,000.00", "+12.5%", "20", "Cake"],
    ]


def test_prose_stands_under_its_own_heading():
    commentary = {"north": "Down.", "South": "Up."}
    text = paragraphs(write(summary="One.\n\nTwo.", commentary=commentary, byline="By Ada"))
    assert text[1:5] == ["9 March 2026 to 15 March 2026\nBy Ada", "Summary", "One.", "Two."]
    assert (text[text.index("North") + 2], text[text.index("South") + 2]) == ("Down.", "Up.")


def test_commentary_on_an_unknown_region_is_refused():
    with pytest.raises(SalesError, match="North, South"):
        write(commentary={"Mars": "Quiet."})


def test_characters_that_xml_forbids_become_spaces():
    text = paragraphs(write(summary="a\x00b\ud800<c>", commentary={"North": "d\x1be"}, byline="f\uffffg"))
    assert {"a b <c>", "d e"} <= set(text)
    assert text[1].endswith("f g")


def test_a_missing_or_shorter_previous_week_is_pointed_out():
    week = ["2026-03-14,North,Tea,1,5", "2026-03-15,North,Tea,1,5"]
    assert "no previous week" in " ".join(paragraphs(write(read(*week))))
    uneven = read("2026-03-08,North,Tea,1,5", *week)
    assert "2 this week, 1 the week before" in " ".join(paragraphs(write(uneven)))


def test_the_chart_is_included_only_if_given():
    assert (count_images(write(chart=draw_chart(SALES))), count_images(write())) == (1, 0)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "lines",
    [
        [r"2026-03-15,$\nonsense{$,Tea,1,5"],
        ["2026-03-15,North,Tea,0,0"],
        [f"2026-03-15,{n} {'Long name ' * 20},Tea,1,{n - 9}" for n in range(MAX_REGIONS)],
    ],
    ids=["mathtext", "zero", "crowded"],
)
def test_awkward_data_is_drawn(lines):
    assert draw_chart(read(*lines)).startswith(PNG)


def test_threads_draw_the_same_chart():
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(draw_chart, [SALES] * 4)) == {draw_chart(SALES)}


def test_the_slow_libraries_load_only_when_used():
    script = (
        "import sys; from triga.examples.weekly_report import chart, document;"
        "print(sorted({'docx', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True).strip() == "[]"
