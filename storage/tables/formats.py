"""What kind of table a file holds, judged by its first bytes, and the columns that JSON objects make."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic_core import from_json

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import MAX_LINE_BYTES, open_bytes

Format = Literal["parquet", "json lines", "json", "json pages", "script", "events", "delimited"]
"""JSON pages are arrays of objects, one after another, as an API's answers are saved. A script is JSON behind
a JavaScript assignment or call, as in Twitter's archives. Events are a stream of server-sent events."""

SAMPLE_BYTES = 1 << 20  # enough to tell the format by; a judgement

_ASSIGNMENT = r"(?a)((export|var|let|const) +)*(default |[A-Za-z_$][\w$.]*\s*[=(])\s*(\[\s*[{\]]|\{\s*\")"
_EVENTS = r"((event|id|retry|data)?:[^\r\n]*+\s+){0,100}?data: ?\{"
_ERROR_PAGE = r'<(!doctype|html|head|body|\?xml|error|h1)|\{\s*"error"\s*:\s*"[^{}]*\}\s*$'


def find_format(file: Location, path: Path) -> Format:
    """The format of `file`, whose local copy is `path`. Anything but a table is refused."""
    with open_bytes(file, path) as stream:
        start = stream.read(SAMPLE_BYTES)
    if start.startswith(b"PAR1"):
        return "parquet"
    text = start.decode("utf-8-sig", "replace").lstrip()
    if not text:
        raise InputError(f"{file} is empty: fetch it again, or leave it out")
    if "\0" in text[:1000] and re.search("[\1-\10\ufffd]|\0.?\0", text[:1000]):
        raise InputError(
            f"{file} is not a table: save it as UTF-8 CSV, TSV, JSON Lines or Parquet. "
            "A compressed file's name must end in .gz, .zst, .bz2 or .xz"
        )
    if re.match(_ERROR_PAGE, text, re.IGNORECASE):
        raise InputError(f"{file} is a web page or an error message, not a table: fetch it again")
    if re.match(r"(?i)(%.*+\s++)*@relation\s", text):
        raise InputError(
            f"{file} is in ARFF, which is read for series and features if its name ends in .arff"
        )
    if re.match(_ASSIGNMENT, text):
        return "script"
    if re.match(_EVENTS, text):
        return "events"
    if re.match(r"\[\s*[{\]]", text):
        with suppress(ValueError, RecursionError):
            if text[json.JSONDecoder().raw_decode(text)[1] :].lstrip().startswith("["):
                return "json pages"
        return "json"
    if re.match(r"\{\s*\n", text):
        return "json"
    starts = [line.startswith("{") for line in text[:100_000].split("\n", 20)[:20] if line.strip()]
    # A dump may start in the middle of a line.
    return "json lines" if starts[0] or 2 * sum(starts) > len(starts) else "delimited"


def bare_json(file: Location, path: Path, form: Format) -> Path:
    """A copy of a script or of events with only their JSON. Each event keeps its line's number."""
    with open_bytes(file, path) as source, (path := path.with_name("json")).open("w+b") as target:
        if form == "events":
            target.writelines(line[5:] if re.match(rb"data: ?\{", line) else b"\n" for line in source)
        else:
            target.write(re.sub(rb"^[^\[{]*", b"", source.read(SAMPLE_BYTES)))
            shutil.copyfileobj(source, target)
            end = target.seek(max(target.tell() - 64, 0))
            target.truncate(end + len(target.read().rstrip(b"); \t\r\n")))
    return path


def long_document(file: Location, path: Path) -> tuple[dict[str, Any], int] | None:
    """If the first JSON object is longer than a line may be: its start, and the file's size."""
    with open_bytes(file, path) as stream:
        start = b""
        for size in (SAMPLE_BYTES, MAX_LINE_BYTES):
            start += stream.read(size - len(start))
            text = start.decode(errors="replace").lstrip()
            if len(start) < size or not text.startswith("{"):
                return None
            with suppress(ValueError, RecursionError):
                json.JSONDecoder().raw_decode(text)
                return None
        try:
            head = from_json(text, allow_partial=True)
        except ValueError:
            return None
        return head, len(start) + sum(map(len, iter(lambda: stream.read(SAMPLE_BYTES), b"")))


def json_types(objects: list[dict[str, Any]]) -> dict[str, str]:
    """A DuckDB type for each key: text, or a list of numbers or of text."""
    seen: dict[str, set[str]] = {}
    for entry in objects:
        for key, value in entry.items():
            kinds = seen.setdefault(key, set())
            if isinstance(value, list):
                kinds.add("DOUBLE[]" if value and type(value[0]) in (int, float) else "VARCHAR[]")
            elif value is not None:
                kinds.add("VARCHAR")
    return {key: min(kinds, default="VARCHAR") for key, kinds in seen.items() if key}
