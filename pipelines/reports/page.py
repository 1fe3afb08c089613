"""A report as one HTML file that needs no network."""

from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike

_GENERATOR_TAG = b'<meta name="generator" content="firstsight">'
_HEAD_BYTES = 300  # page.html has that tag within its first lines


def write_page(template: str, out: PathLike, **values: Any) -> str:
    """Fill a template, named from the ``pipelines`` folder, that extends ``reports/page.html``.

    Returns the page's path. An earlier report there is replaced; any other file is not.
    """
    from plotly.offline import get_plotlyjs

    file = Location.of(out)
    is_report = file.is_file() and _GENERATOR_TAG in (file.read(_HEAD_BYTES) or b"")
    if file.exists() and not is_report:
        raise InputError(f"{file} exists and is not a firstsight report: choose another --out")
    loader = jinja2.FileSystemLoader(Path(__file__).parents[1], followlinks=True)
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    file.write(pages.get_template(template).render(plotly=Markup(get_plotlyjs()), **values).encode())
    return str(file)
