"""`trends ingest`: dumps of posts, or tables of counts, become the counts store.

Each stage hands Parquet files on to the next, and an update redoes only what its new files touch.

1. `dumps` converts each new file, once, into a Parquet file called a part. `sources` sets aside the
   stray times in them, and `axis` finds the buckets that hold the rest.
2. `counting.tallies` counts the parts by topic and bucket.
3. `counting.rows` gives a row of the store to each topic that has enough posts.
4. `counting.blocks` merges the counts into the store's blocks.

With `retention`, the parts are cut before the second stage, and the old counts are moved up or dropped.
"""
