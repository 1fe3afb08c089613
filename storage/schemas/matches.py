"""The dataset of `images search`."""

from firstsight.storage.schemas import Kind, Variable

MATCHES = Kind(
    "image matches",
    "images search",
    {
        "image": Variable(("image",), "id of the image, the nearest first", required=True),
        "similarity": Variable(
            ("image",), "cosine with the word, both less the mean seen name", required=True
        ),
        "label": Variable(("image",), "the label that the image was given"),
        "novelty": Variable(("image",), "higher is more novel"),
    },
)
