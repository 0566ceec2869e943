"""Word documents as Markdown."""

from io import BytesIO
from zipfile import ZipFile

import mammoth

from app.knowledge.parsers.html import convert_html
from app.knowledge.parsers.types import DocumentError, ExtractedText, Page

MAX_EXPANDED_XML_BYTES = 100 << 20

# Word stores an encrypted document, like a .doc file, in an OLE container.
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_STYLE_MAP = """
p[style-name='Title'] => h1:fresh
p[style-name^='toc'] => !
p[style-name^='List Bullet'] => ul > li:fresh
p[style-name^='List Number'] => ol > li:fresh
"""


def parse_docx(data: bytes) -> ExtractedText:
    """Return the body of the document `data`, without its images and table of contents."""
    if data.startswith(_OLE_SIGNATURE):
        raise DocumentError(
            "It is encrypted, or in the old .doc format. Save it as .docx without a password."
        )
    try:
        _check_expanded_size(data)
        result = mammoth.convert_to_html(
            BytesIO(data), style_map=_STYLE_MAP, convert_image=lambda _: []
        )
    except DocumentError:
        raise
    except Exception as error:  # zipfile, zlib, expat and mammoth share no error class
        raise DocumentError("It is damaged, or is not a Word document.") from error
    return ExtractedText([Page(convert_html(result.value))])


def _check_expanded_size(data: bytes) -> None:
    members = ZipFile(BytesIO(data)).infolist()
    size = sum(member.file_size for member in members if "/media/" not in member.filename)
    if size > MAX_EXPANDED_XML_BYTES:
        raise DocumentError(
            f"Its text expands to {size >> 20} MiB, over the limit of "
            f"{MAX_EXPANDED_XML_BYTES >> 20} MiB. Split it."
        )
