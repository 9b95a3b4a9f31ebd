import os
import random
import sys
import time
import zipfile
from datetime import datetime
from io import BytesIO
from types import SimpleNamespace

import docx
import pytest
from PIL import Image
from support.documents import image, opened, pdf, saved, scan, workbook

from triga import ToolError, read_document
from triga.tools.blobs import blobs_at
from triga.tools.documents import isolation, loading, office
from triga.tools.documents.images import read_image
from triga.tools.documents.text_pages import PAGE, read_text
from triga.tools.files import Files, FileStore
from triga.tools.formats import Unreadable, format_of

TABLE = 'town,note,sales\nKöln,"big, old",12\nOslo,,7'


@pytest.fixture
def files(tmp_path):
    return Files(FileStore(blobs_at(tmp_path)), [])


@pytest.fixture
def read(files):
    return lambda name, content, page=1: read_document(
        SimpleNamespace(files=files), files.save(name, content), page
    )


def shown(content):
    return opened(read_image(content).content)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF"])
def test_every_format_is_recognised_and_sent_as_png_or_jpeg(format):
    content = image("red", format=format)
    assert format_of(content, "application/octet-stream") == "image"
    picture = read_image(content)
    assert (
        picture.media_type == f"image/{opened(picture.content).format.lower()}" in ("image/png", "image/jpeg")
    )
    assert opened(picture.content).getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=8)


@pytest.mark.parametrize("text", [b"BMW,Audi\n1,2", b"A PDF starts with %PDF-1.7"])
def test_text_that_resembles_a_header_is_text(text):
    assert format_of(text, "text/plain") is None


@pytest.mark.parametrize(
    ("size", "sent"), [((4000, 3000), (1238, 928)), ((9000, 4), (1568, 1)), ((9, 9), (9, 9))]
)
def test_an_image_is_scaled_down_and_never_up(size, sent):
    assert shown(image(size=size, format="JPEG")).size == sent


def test_a_photo_is_turned_upright_and_loses_its_metadata():
    photo, exif = Image.new("RGB", (60, 20), "white"), Image.Exif()
    photo.paste("black", (0, 0, 20, 20))
    exif[0x0112], exif[0x010F] = 6, "A camera"
    upright = shown(saved(photo, "JPEG", exif=exif))
    assert upright.size == (20, 60) and not upright.getexif()
    assert max(upright.getpixel((10, 5))) < 20 < 235 < min(upright.getpixel((10, 55)))


@pytest.mark.parametrize(("ink", "ground"), [("black", (255, 255, 255)), ("white", (0, 0, 0))])
def test_a_transparent_image_gets_a_ground_that_its_ink_shows_on(ink, ground):
    drawing = Image.new("RGBA", (20, 20), (0, 0, 0, 0))
    drawing.paste(ink, (0, 0, 5, 5))
    assert shown(saved(drawing)).getpixel((15, 15)) == ground


def test_cmyk_and_16_bit_images_keep_their_tones():
    assert shown(image((255, 0, 0, 0), mode="CMYK", format="JPEG")).getpixel((5, 5)) == pytest.approx(
        (0, 255, 255), abs=8
    )
    deep = Image.new("I;16", (20, 20), 60_000)
    deep.paste(Image.new("I;16", (5, 5), 30_000))
    assert shown(saved(deep)).getpixel((0, 0)) == pytest.approx((127, 127, 127), abs=2)


def test_an_animation_gives_its_first_frame_and_their_number():
    picture = read_image(
        image("red", format="GIF", save_all=True, append_images=[Image.new("RGB", (40, 30), "blue")])
    )
    assert (picture.frames, opened(picture.content).getpixel((0, 0))) == (2, (255, 0, 0))


def test_a_noisy_png_becomes_a_jpeg():
    noise = Image.frombytes("RGB", (600, 600), random.Random(1).randbytes(600 * 600 * 3))
    assert read_image(saved(noise, compress_level=0)).media_type == "image/jpeg"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: image(0, (9000, 9000), mode="1"), "over 80 million pixels"),
        (lambda: image(0, (14_000, 14_000), mode="1"), "over 80 million pixels"),
        (lambda: image(size=(400, 400))[:200], "damaged image"),
        (lambda: b"\0\0\0\x18ftypheic" + bytes(50), "HEIC image. Save it as JPEG"),
    ],
)
def test_an_image_that_cannot_be_sent_names_the_cause(make, cause, monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with pytest.raises(Unreadable, match=cause):
        read_image(make())


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode("utf-8-sig"),
        TABLE.replace("\n", "\r\n").encode("utf-16"),
        TABLE.replace("\n", "\r").encode(),
        "town;note;sales\n\nKöln;big, old;12\n;;\nOslo;;7\n".encode(),
        "sep=|\ntown|note|sales\nKöln|big, old|12\nOslo||7".encode(),
        "town\tnote\tsales\t\n Köln \tbig, old\t12\t\nOslo\t\t7\t".encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content):
    assert read_text(content, True) == [TABLE]


def test_an_empty_last_cell_keeps_its_place():
    assert read_text(b"a;b;\n1;2;\n3;;", True) == ["a,b\n1,2\n3,"]


def test_a_legacy_encoding_is_read_and_named():
    [page] = read_text(TABLE.encode("cp1252"), True)
    assert page.endswith(TABLE) and "Windows-1252" in page


@pytest.mark.parametrize("text", ['a;b\n"1;2\n3;4', "name\nLee, Ann\nBo"])
def test_a_table_with_an_open_quote_or_one_column_is_shown_as_it_is(text):
    assert read_text(text.encode(), True) == [text]


def test_each_page_of_a_table_has_the_header_and_not_the_title():
    rows = [f"{number};{number},5;x" for number in range(2000)]
    pages = read_text("\n".join(["Sales, 2026;;", "", "id;price;kind", *rows]).encode(), True)
    assert len(pages) == 3 and max(map(len, pages)) <= PAGE
    assert pages[0].startswith('"Sales, 2026"\nid,price,kind\n0,"0,5",x')
    assert all(page.startswith("id,price,kind\n") for page in pages[1:])
    assert sum(page.count(",x") for page in pages) == 2000


def test_text_is_paged_without_loss(read):
    text = "a" * (PAGE + 5) + "\nThe end"
    assert read("long.txt", text, 2) == "[Page 2 of 2.]\naaaaa\nThe end"
    with pytest.raises(ToolError, match="from 1 to 1 for empty"):
        read("empty.txt", "", 2)


def test_a_word_document_keeps_its_headings_and_tables(read):
    document = docx.Document()
    document.add_heading("Plan", 1)
    document.add_table(1, 2).rows[0].cells[1].text = "Köln"
    document.add_picture(BytesIO(image()))
    document.save(content := BytesIO())
    assert read("plan.doc", content.getvalue()).splitlines() == [
        "[Page 1 of 1.]",
        "<h1>Plan</h1>",
        "<table><tr><td></td><td><p>Köln</p></td></tr>",
        "</table>",
        '<p><img src="not shown" /></p>',
    ]


def test_a_workbook_lists_its_sheets_and_shows_values_as_typed(read):
    sales = [["Report"], [], ["day", "units", "share"], [datetime(2026, 3, 1), 12, 0.1 + 0.2]]
    assert read("book.xlsx", workbook(Sales=sales, Notes=[["Hi"]])).splitlines() == [
        "[Page 1 of 2.]",
        "[The sheets: 'Sales' from page 1, 'Notes' from page 2.]",
        "[Sheet 'Sales']",
        "Report",
        "day,units,share",
        "2026-03-01,12,0.3",
    ]


def test_a_pdf_gives_a_pages_text_or_its_picture(read):
    assert read("no extension", pdf("One", "Two"), 2) == "[Page 2 of 2.]\nTwo"
    heading, picture = read("scan.pdf", scan())
    assert (heading, picture.name) == ("[Page 1 of 1.]", "scan-page-1.png")
    assert opened(picture.read_bytes()).getpixel((99, 99)) == pytest.approx((0, 0, 255), abs=8)


def test_a_pdf_gives_what_was_typed_into_its_form(read):
    assert read("form.pdf", pdf("Name:", typed="Ann Lee")).split()[-3:] == ["Name:", "Ann", "Lee"]


def test_an_image_under_a_wrong_name_is_returned_under_a_right_one(read):
    assert read("photo.txt", image()).media_type == "image/png"


def zipped(name, content):
    with zipfile.ZipFile(packed := BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("locked.pdf", pdf("Secret", password="x"), "needs a password"),
        ("cut.pdf", pdf("Text")[:90], "damaged PDF"),
        ("slides.pptx", zipped("ppt/presentation.xml", "<a/>"), "is not a .docx"),
        ("song.mp3", b"ID3\0\0\0\x81\x8d", "not text"),
    ],
    ids=["locked", "cut", "slides", "binary"],
)
def test_a_file_that_cannot_be_read_names_the_cause(read, name, content, cause):
    with pytest.raises(ToolError, match=f"{name} cannot be read.*{cause}"):
        read(name, content)


def test_sizes_past_the_limits_are_refused_unread(read, monkeypatch):
    monkeypatch.setattr(loading, "MAX_BYTES", 2**20)
    with pytest.raises(ToolError, match="over 1 MiB"):
        read("big.txt", bytes(2**20 + 1))
    monkeypatch.setattr(office, "MAX_UNPACKED", 2**20)
    with pytest.raises(Unreadable, match="unpacks to over 1 MiB"):
        office.read_office(zipped("word/document.xml", bytes(2**21)))


def test_a_stray_cell_far_from_the_data_is_named():
    with pytest.raises(Unreadable, match="spans too many cells"):
        office.read_office(workbook(Sheet=[[1], *[[]] * 9000, {"XFD": 2}]))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(Unreadable, match="`documents` extra"):
        office.read_office(workbook(Sheet=[[1]]))


def test_a_parser_that_crashes_hangs_or_grows_takes_only_its_own_process(monkeypatch):
    for call in [(os._exit, 1), (bytearray, 3 * 2**30)]:
        with pytest.raises(Unreadable, match="2 GiB"):
            isolation.isolated(*call)
    monkeypatch.setattr(isolation, "MAX_SECONDS", 0.2)
    with pytest.raises(Unreadable, match=r"takes over 0\.2 s"):
        isolation.isolated(time.sleep, 60)
