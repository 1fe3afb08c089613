"""Posts' ids, and what tells apart two posts that have the same one."""

from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from firstsight.storage.errors import InputError
from firstsight.storage.tables.sql import identifier, literal
from firstsight.storage.tables.table import Table
from firstsight.storage.trends.stored.hashing import keyed_hashes

_MAX_LOCAL_DIGITS = 9  # a judgement: row numbers and a channel's counters are shorter, platforms' ids longer
_LOCAL = (
    rf"^(\D*\d{{1,{_MAX_LOCAL_DIGITS}}}|\D{{1,{_MAX_LOCAL_DIGITS}}})$"  # a counter, or a word such as N/A
)
_FLOAT_DIGITS = 15  # float64 holds every number of this many digits


def id_sql(column: str | None) -> str:
    if column is None:
        return "NULL::VARCHAR"
    cell = f"{identifier(column)}::VARCHAR"
    # A data frame with a missing id writes the others as floats.
    return f"""CASE WHEN suffix({cell}, '.0') THEN ({cell})[:-3]
        WHEN {cell} NOT IN ('', ' ', 'NA', 'nan', 'NaN', 'null', 'NULL', 'None') THEN {cell} END"""


def refuse_rounded_ids(table: Table, column: str | None, ids: pa.Array, first: int) -> None:
    """Refuse ids that a spreadsheet wrote with an exponent. They are those of the rows from `first` on."""
    if pc.match_substring(ids, "+").true_count:
        row = pc.index(pc.match_substring_regex(ids, r"^ *\d([.,]\d+)?[eE]\+\d+ *$"), True).as_py()
        if row >= 0:
            raise InputError(
                f'{table.file}: ids such as "{ids[row]}" in "{column}", from row {first + row + 1:,} on, '
                "have been rounded, so different posts would count as one: export the ids as text, or pass "
                f'--ignore-columns "{column}" to count every row as a post'
            )


def contested_ids(table: Table, column: str, part: Path) -> pa.Array:
    """The hashes of the long ids that a dump, read into `part`, trusts and gives to rows that may differ."""
    if not any(len(post_id) > _FLOAT_DIGITS and post_id[0].isdecimal() for post_id in table.sample(column)):
        return pa.array([], pa.uint64())
    posts = f"read_parquet({literal(part)})"
    twice = f"SELECT post FROM {posts} GROUP BY post HAVING count(*) > 1"
    # A post with no topic has no hash of its text, so with no author either, nothing shows it to be a copy.
    may_differ = "count(DISTINCT (time, author, text)) > 1 OR count(coalesce(author, text)) = 0"
    query = f"""SELECT post FROM {posts} WHERE time IS NOT NULL AND post IN ({twice}) GROUP BY post
        HAVING count(*) > 1 AND NOT bool_and(local) AND ({may_differ})"""
    return table.db.sql(query).to_arrow_table()["post"].combine_chunks()


def identity_marks(
    posts: pa.RecordBatch,
    is_contested: pa.Array,
    may_be_local: bool,
    wording: pa.Array,
    is_cut: pa.Array,
    key: str,
) -> dict[str, pa.Array]:
    """The columns that must also agree for two posts with one id to be copies. Null agrees with anything.

    A short number, with or without a prefix such as msg, may be a row number or start again in each file. A
    long one may have been rounded, and a short word may stand for no id. Such an id is ``local``: its second,
    author and ``content`` must agree.

    Args:
        posts: With the columns ``time, id, text``, and ``channel`` if the dump has one.
        is_contested: Whether each id is among the `contested_ids`.
        wording: The hash of each text, for the posts that have a topic.
    """
    ids, nulls = posts["id"], pa.nulls(len(posts), pa.uint64())
    local = pc.and_(pc.or_(_is_short(ids), _seems_rounded(ids, is_contested)).fill_null(False), may_be_local)
    compared, channel = pc.and_not(local, is_cut), nulls
    if "channel" in posts.column_names:
        names = posts["channel"].dictionary_encode()
        channel = keyed_hashes(names.dictionary, key).take(names.indices)
        # Channel, id and an exact second leave no doubt, so an edited copy is still a copy.
        is_exact = pa.array(posts["time"].fill_null(0).to_numpy() % 60 != 0)
        compared = pc.and_not(compared, pc.and_(channel.is_valid(), is_exact))
    if not compared.true_count:
        return {"local": local, "channel": channel, "content": nulls}
    others = keyed_hashes(pc.if_else(pc.and_(compared, wording.is_null()), posts["text"], None), key)
    content = pc.if_else(compared, pc.coalesce(wording, others), None)
    return {"local": local, "channel": channel, "content": content}


def _is_short(ids: pa.Array) -> pa.Array:
    if pc.ascii_is_decimal(ids).false_count:
        return pc.match_substring_regex(ids, _LOCAL)
    return pc.less_equal(pc.binary_length(ids), _MAX_LOCAL_DIGITS)  # the same, at a tenth of the cost


def _seems_rounded(ids: pa.Array, is_contested: pa.Array) -> pa.Array:
    """Whether each id ends in zeros, or seems to have passed through a float.

    A float holds many true ids of Twitter too, since their low bits are often 0. So that counts only where it
    is true of all the ids, or of one that is contested.
    """
    if all(_fits_float(post_id.as_py()) for post_id in ids.drop_null()):
        return ids.is_valid()
    fits = pa.array(map(_fits_float, ids.filter(is_contested).to_pylist()), pa.bool_())
    ends_in_zeros = pc.and_(pc.ascii_is_decimal(ids), pc.ends_with(ids, "000"))
    return pc.or_(ends_in_zeros, pc.replace_with_mask(is_contested, is_contested, fits))


def _fits_float(post_id: str) -> bool:
    """Whether an id is a long number that is written as a float would be.

    >>> [_fits_float(text) for text in ("1767900000000000256", "1767900000000000300", "1767900000000000257")]
    [True, True, False]
    """
    if not (post_id.isdecimal() and _FLOAT_DIGITS < len(post_id) < 2 * _FLOAT_DIGITS):
        return False
    # Python writes a float's exact value, and JavaScript its shortest digits and then zeros.
    return int(post_id) == float(post_id) or int(post_id) == Decimal(repr(float(post_id)))
