"""The dataset that `images ingest` makes."""

from firstsight.storage.schemas import Kind, Variable

IMAGES = {
    "image": Variable(("image",), "id of the image", required=True),
    "batch": Variable(("image",), "the dump or folder that the image came from"),
}

FEATURES = Kind(
    "features",
    "images ingest",
    {
        **IMAGES,
        "feature": Variable(("image", "dim"), "feature vector of the image", required=True),
        "label": Variable(("image",), "class of the image; empty where unknown"),
        "path": Variable(("image",), "where the picture was when it was encoded"),
        "unreadable": Variable(("file",), "a file that gave no picture"),
        "problem": Variable(("file",), "why that file could not be read"),
    },
)
