"""Keyed hashes, which stand for authors, ids and texts in a counts store.

Each store has a random key. So its hashes cannot be looked up in a table or matched with another store's.
"""

import secrets

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from firstsight.storage.files.locations import Location
from firstsight.storage.store.ledger import PRIVATE

_KEY = f"{PRIVATE}/hash.key"


def store_key(store: Location) -> str:
    """The key of a store that this run may write. It is made on first use."""
    if not (store / _KEY).exists():
        (store / _KEY).write(secrets.token_urlsafe(12).encode())  # the 16 bytes that SipHash takes
    return read_key(store)


def read_key(store: Location) -> str:
    """A store of format version 1 has no key and no hashes, so any key serves to compare its ids."""
    return ((store / _KEY).read() or b"0" * 16).decode()


def keyed_hashes(texts: pa.Array, key: str) -> pa.Array:
    """SipHash-2-4 of each text. A text that is null or empty gives null.

    >>> keyed_hashes(pa.array(["ann", "", None]), "0123456789abcdef").is_valid().to_pylist()
    [True, False, False]
    """
    known = pc.greater(pc.binary_length(texts), 0).fill_null(False)
    values = (texts.filter(known) if known.false_count else texts).cast(pa.large_binary()).to_numpy(False)
    hashes = pd.util.hash_array(values, hash_key=key, categorize=False)
    return pc.replace_with_mask(pa.nulls(len(texts), pa.uint64()), known, pa.array(hashes))
