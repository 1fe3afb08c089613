"""The shapes that trends take."""

from firstsight.storage.schemas import Kind, Variable

SHAPES = Kind(
    "trend shapes",
    "trends shapes",
    {
        "cluster": Variable(("cluster",), "number of the shape, from the commonest", required=True),
        "from_onset": Variable(("cluster", "step"), "time from the onset of the most typical member"),
        "shape": Variable(("cluster", "step"), "median of the aligned members; a peak is 1", required=True),
        "shape_low": Variable(("cluster", "step"), "their lower quartile"),
        "shape_high": Variable(("cluster", "step"), "their upper quartile"),
        "members": Variable(("cluster",), "past trends with this shape"),
        "typical_topic": Variable(("cluster",), "topic of the member nearest to all the others"),
        "reference": Variable(("reference",), "index of a past trend in the model"),
        "topic": Variable(("reference",), "its topic"),
        "onset": Variable(("reference",), "its onset, in UTC"),
        "membership": Variable(("reference",), "its cluster"),
    },
)
