"""Makes small images, PDFs and spreadsheets."""

from io import BytesIO

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import (
    ArrayObject,
    DecodedStreamObject,
    DictionaryObject,
    NameObject,
    RectangleObject,
    TextStringObject,
)


def saved(picture, format="PNG", **options):
    picture.save(content := BytesIO(), format, **options)
    return content.getvalue()


def image(colour="red", size=(40, 30), format="PNG", mode="RGB", **options):
    return saved(Image.new(mode, size, colour), format, **options)


def opened(content):
    return Image.open(BytesIO(content))


def scan():
    """A PDF whose one page is a picture."""
    return image("blue", (200, 300), "PDF")


def pdf(*pages, password=None, typed=None):
    """A PDF with these texts. The password "" encrypts it, though it opens without one."""

    def names(**entries):
        return DictionaryObject({NameObject(f"/{name}"): value for name, value in entries.items()})

    writer = PdfWriter()
    font = names(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(595, 842), DecodedStreamObject()
        lines = " T* ".join(f"({line}) Tj" for line in text.splitlines())
        stream.set_data(f"BT /F1 10 Tf 12 TL 40 800 Td {lines} ET".encode())
        page[NameObject("/Resources")] = names(Font=names(F1=font))
        page.replace_contents(stream)
    if typed:
        box = RectangleObject([100, 790, 300, 810])
        field = names(Subtype=NameObject("/Widget"), FT=NameObject("/Tx"), Rect=box)
        field |= names(
            T=TextStringObject("name"), V=TextStringObject(typed), DA=TextStringObject("/F1 10 Tf")
        )
        fields = ArrayObject([writer.add_annotation(0, field).indirect_reference])
        writer.root_object.update(names(AcroForm=names(Fields=fields, DR=names(Font=names(F1=font)))))
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(content := BytesIO())
    return content.getvalue()


def workbook(**sheets):
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content := BytesIO())
    return content.getvalue()
