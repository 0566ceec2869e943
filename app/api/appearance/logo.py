"""The operator's logo. Only its pixels are stored: no script, metadata or appended data."""

from base64 import b64decode, b64encode
from hashlib import sha256
from io import BytesIO

from PIL import Image, ImageOps
from sqlalchemy.orm import Session

from app.errors import RequestError
from app.store import live_settings

LOGO_PATH = "static/logo.png"
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")  # not SVG, which can contain scripts
_MAX_INPUT_PIXELS = 4096 * 4096  # a small file can decompress to gigabytes
_OUTPUT_SIZE = (256, 256)


def convert_to_png(file_base64: str) -> bytes:
    """Return the image as a PNG file within `_OUTPUT_SIZE`, or raise `RequestError`."""
    try:
        with Image.open(BytesIO(b64decode(file_base64, validate=True)), formats=_FORMATS) as image:
            if image.width * image.height > _MAX_INPUT_PIXELS:
                raise Image.DecompressionBombError
            pixels = ImageOps.exif_transpose(image).convert("RGBA")
    except Image.DecompressionBombError as error:
        raise RequestError("logo: the image is larger than 4096 x 4096 pixels.", "logo") from error
    except (OSError, ValueError, SyntaxError) as error:  # Pillow raises all three for damaged data
        raise RequestError("logo: expected a PNG, JPEG, WebP or GIF file.", "logo") from error
    pixels.thumbnail(_OUTPUT_SIZE)
    pixels.info.clear()
    output = BytesIO()
    pixels.save(output, "PNG")
    return output.getvalue()


def store_logo(session: Session, png: bytes | None) -> None:
    if png is None:
        live_settings.set_logo(session, None, None)
    else:
        live_settings.set_logo(session, b64encode(png).decode(), sha256(png).hexdigest()[:16])


def load_logo(session: Session) -> bytes | None:
    png_base64 = live_settings.get_logo(session)
    return b64decode(png_base64) if png_base64 else None


def get_logo_url(session: Session) -> str | None:
    """The URL changes with the file, so that browsers can cache it."""
    digest = live_settings.get_logo_digest(session)
    return f"{LOGO_PATH}?digest={digest}" if digest else None
