"""The datasets of the trends job."""

from firstsight.storage.schemas import Kind, Variable

_AXES = {
    "topic": Variable(("topic",), "name of the topic", required=True),
    "time": Variable(("time",), "start of the bucket, in UTC", required=True),
}

COUNTS = Kind(
    "counts",
    "trends ingest",
    {
        **_AXES,
        "count": Variable(("topic", "time"), "posts on the topic in the bucket", required=True),
        "covered": Variable(("time",), "whether any dump covers the bucket"),
        "total": Variable(("time",), "all posts in the bucket, with a topic or without"),
    },
)
