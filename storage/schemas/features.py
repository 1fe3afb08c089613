"""The dataset that `images ingest` makes."""

from firstsight.storage.schemas import Kind, Variable

IMAGES = {
    "image": Variable(("image",), "id of the image", required=True),
    "batch": Variable(("image",), "the dump that the image came from"),
}

FEATURES = Kind(
    "features",
    "images ingest",
    {
        **IMAGES,
        "feature": Variable(("image", "dim"), "feature vector of the image", required=True),
        "label": Variable(("image",), "class of the image; empty where unknown"),
    },
)
