"""The dataset of `images discover`."""

from firstsight.storage.schemas import Kind, Variable

CLUSTERS = Kind(
    "image clusters",
    "images discover",
    {
        "cluster": Variable(("cluster",), "number of the group, from 1 for the most excess", required=True),
        "size": Variable(("cluster",), "images in the group", required=True),
        "expected": Variable(("cluster",), "how many of them the training images predict"),
        "excess": Variable(("cluster",), "size less expected", required=True),
        "surprise": Variable(("cluster",), "minus log10 of the chance of such an excess with nothing new"),
        "nearest_class": Variable(("cluster",), "the seen class that the group is most like"),
        "example": Variable(("cluster", "example_rank"), "id of a typical image, the most typical first"),
        "word": Variable(("cluster", "word_rank"), "a word of the vocabulary, the nearest first"),
        "embedding": Variable(("cluster", "semantic"), "mean of the group's images among the name vectors"),
        "centroid": Variable(("cluster", "dim"), "mean features of the group's images", required=True),
        "image": Variable(("image",), "id of an image that is in a group", required=True),
        "image_cluster": Variable(("image",), "the group that the image is in", required=True),
        "typicality": Variable(("image",), "cosine between the image and the middle of its group"),
    },
)
