"""The templates, and what they need to make a page that is one self-contained file."""

import base64
import functools
import gc
import io
import math
import numbers
import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike
from PIL import Image

import bidsqc
from bidsqc.reports.links import group_link, link_to, scan_link

FOLDER = Path(__file__).parent
TEXTS_KEPT = 1024  # every scan's page explains the same metrics


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def render_bytes(template: str, **context: Any) -> bytes:
    """As UTF-8. Piece by piece, since one wide character makes a whole string of pictures slow to encode."""
    pieces = _environment().get_template(template).generate(context)
    return b"".join([str.encode(piece, errors="replace") for piece in pieces])


def release_pictures() -> None:
    """Free what the pages rendered since the last call still hold. One that is under way escapes it.

    A template's macros keep its variables in a reference cycle, and the commands seldom collect garbage.
    """
    gc.collect(0)


def encode(picture: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def data_uri(content: bytes, kind: str) -> Markup:
    return Markup(b"data:image/%b;base64,%b" % (kind.encode(), base64.b64encode(content)), "ascii")


def anchor(title: str) -> str:
    """The id of the section with this title: `Colour FA` gives `colour-fa`."""
    return "-".join(re.findall(r"\w+", title.lower()))


def as_text(value: object) -> str:
    """A cell as people read it: three significant digits, but every digit before the point."""
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value))
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, numbers.Real):
        number = float(value)
        return f"{number:,.0f}" if 100 <= abs(number) < 1e9 else f"{number:.3g}"
    return "n/a" if value is None else str(value)


def rounded(value: float | None) -> float | None:
    """Five digits are more than a page can show, and a third of the bytes."""
    return None if value is None else float(f"{value:.5g}")


def rounded_all(values: ArrayLike) -> list[float | None]:
    """As `rounded`, with None for NaN."""
    return [None if math.isnan(each) else rounded(each) for each in np.asarray(values).tolist()]


@functools.lru_cache(TEXTS_KEPT)
def sentence(text: str) -> str:
    """A capital at the start, unless the first word is a name such as `snr_wm` or `sub-01`."""
    first = text.partition(" ")[0].rstrip(",:")
    is_word = first.replace("-", "").isalpha() and not first.startswith(("sub-", "ses-"))
    return text[0].upper() + text[1:] if is_word else text


@functools.lru_cache(TEXTS_KEPT)
def with_code(text: str) -> Markup:
    """Escaped text, with what stands between backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@functools.cache
def _inlined(name: str) -> Markup:
    return Markup((FOLDER / "static" / name).read_text(encoding="utf-8"))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # folding constants costs more than it saves
    )
    environment.globals.update(inlined=_inlined, version=bidsqc.__version__)
    filters = (anchor, as_text, data_uri, group_link, link_to, scan_link, sentence, with_code)
    environment.filters |= {each.__name__: each for each in filters}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
