"""What a scores store remembers of its stories, so that an update works only on the latest.

It lies in ``_firstsight/stories``, and outlasts a rewrite of the store, as ids that were sent must. A page
holds the stories that began in one stretch of time, in two files: their rows, and their alerts.
"""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self

import pandas as pd

from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.files.threads import thread_map
from firstsight.storage.store.ledger import PRIVATE

Content = Literal["stories", "alerts"]

_FOLDER, _INDEX = f"{PRIVATE}/stories", "index.json"
_SENT = f"{PRIVATE}/stories_sent"


def keep_story_ids(scores: PathLike) -> None:
    """Call this before sending a store's stories anywhere. From then on, no alert of it changes its story.

    Otherwise those of the last bucket may, as it fills, and all may with a new model.
    """
    (Location.of(scores) / _SENT).write_if_changed(b"")


@dataclass
class Index:
    """Times are in seconds since 1970.

    Attributes:
        model: The model that raised the first alerts, and `seconds` the size of a bucket.
        basis: A fingerprint of whatever else all rows depend on.
        life: The most buckets that any story's alerts may lie from its start.
        last_bucket: The last that was scanned.
        parts: The parts of posts that were seen, each with its first time.
        sizes: The number of stories in each page.
        unsure_from: The time from which a run that did not finish may have changed stories.
    """

    model: str = ""
    seconds: int = 0
    basis: str = ""
    life: int = 0
    last_bucket: int = 0
    parts: dict[str, int] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    unsure_from: int | None = None


@dataclass(frozen=True)
class Pages:
    folder: Location
    is_sent: bool

    @classmethod
    def of(cls, store: Location) -> Self:
        return cls(store / _FOLDER, (store / _SENT).exists())

    def read_index(self) -> Index:
        return Index(**json.loads((self.folder / _INDEX).read() or "{}"))

    def write_index(self, index: Index) -> None:
        (self.folder / _INDEX).write(json.dumps(vars(index)).encode())

    def read(self, content: Content, pages: Iterable[str], empty: pd.DataFrame) -> pd.DataFrame:
        files = thread_map(Location.read, [self.folder / f"{page}.{content}.parquet" for page in pages])
        tables = [pd.read_parquet(io.BytesIO(file)) for file in files if file]
        return pd.concat(tables, ignore_index=True) if tables else empty

    def write(self, content: Content, pages: Iterable[str], rows: pd.DataFrame) -> None:
        """Replace these pages by the `rows`, whose column ``page`` says where each belongs."""
        groups = rows.groupby("page").indices

        def write_page(page: str) -> None:
            file = self.folder / f"{page}.{content}.parquet"
            if page in groups:
                file.write_if_changed(rows.iloc[groups[page]].to_parquet(index=False))
            else:
                file.remove()

        list(thread_map(write_page, pages))
