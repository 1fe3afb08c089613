"""The datasets of the images job."""

from dataclasses import replace
from math import nan

from firstsight.storage.schemas import Kind, Variable

_IMAGES = {
    "image": Variable(("image",), "id of the image", required=True),
    "batch": Variable(("image",), "the dump or folder that the image came from"),
}

FEATURES = Kind(
    "features",
    "images ingest",
    {
        **_IMAGES,
        "feature": Variable(("image", "dim"), "feature vector of the image", required=True),
        "label": Variable(("image",), "class of the image; empty where unknown"),
        "group": Variable(("image",), "shared by images that belong together, such as a burst; or empty"),
        "cluster_id": Variable(("image",), "in reviews: the discovered group that it was reviewed in"),
        "path": Variable(("image",), "where the picture was when it was encoded"),
        "unreadable": Variable(("file",), "a file that gave no picture", coordinate=True),
        "problem": Variable(("file",), "why that file could not be read", coordinate=True),
    },
)

_CLASSES = {
    "seen_class": Variable(("seen_class",), "a class that the model was fitted on", required=True),
    "unseen_class": Variable(("unseen_class",), "a class known only by its name", required=True),
    "seen_vector": Variable(("seen_class", "semantic"), "unit vector of the class's name"),
    "unseen_vector": Variable(("unseen_class", "semantic"), "unit vector of the class's name"),
}

IMAGE_MODEL = Kind(
    "image model",
    "images fit",
    {
        **_CLASSES,
        "center": Variable(("dim",), "subtracted from features first", required=True),
        "scale": Variable((), "divides the centred features", required=True),
        "threshold": Variable((), "of novelty, for a batch with the default novel share", required=True),
        "is_fixed": Variable((), "whether that threshold holds whatever a batch's novel share"),
        "keep_seen": Variable((), "share of held-out seen images that the threshold keeps seen"),
        "sharpness": Variable((), "log odds of being novel, per unit of novelty"),
        # The default head
        "novelty_mean": Variable((), "of held-out seen images: the novelty at level 0"),
        "novelty_deviation": Variable((), "of held-out seen images: the novelty of one level"),
        "highest_level": Variable((), "of any held-out seen image"),
        "class_level": Variable(("fitted_class",), "median level of the held-out images with this label"),
        "class_share": Variable(("fitted_class",), "share of the held-out images with this label"),
        "seen_density": Variable(("level",), "share of seen images at each level from -6 to 12"),
        "novel_density": Variable(("level",), "the same for the images of hidden classes"),
        "bandwidth": Variable((), "of the kernel that smoothed those two, in levels"),
        "seen_accuracy": Variable(("level",), "share of seen images whose seen label is right"),
        "novel_accuracy": Variable(("level",), "share of novel images whose unseen label is right"),
        "label_calibration": Variable(
            ("outcome", "term"), "gives the log odds of a right label if the gate is right"
        ),
        "reviewed_class": Variable(("reviewed",), "place in seen_class of a class that came from reviews"),
        "sample_feature": Variable(("sample", "dim"), "a training image, centred and scaled"),
        "sample_class": Variable(("sample",), "its place in seen_class"),
        "sample_fold": Variable(
            ("sample",), "the fold that holds it out, with its near copies and its group"
        ),
        "sample_novelty": Variable(("sample",), "its novelty when it is held out"),
        "shrinkage": Variable((), "how far the within-class covariance is pulled towards a sphere"),
        "whitening": Variable(("dim", "whitened"), "maps features to where they are compared by cosine"),
        "seen_prototype": Variable(
            ("fitted_class", "whitened"), "unit mean of one of the first seen classes"
        ),
        "typical_cosine": Variable(("fitted_class",), "between that class's images and its prototype"),
        "taught_prototype": Variable(("taught", "whitened"), "mean of images that were added after the fit"),
        "taught_class": Variable(("taught",), "their place in seen_class"),
        "class_map": Variable(("whitened", "fitted_class"), "gives the mix of names that embeds an image"),
        "prototype_map": Variable(("fitted_class", "unseen_class"), "mix of prototypes for a name"),
        "conse_map": Variable(("fitted_class", "unseen_class"), "cosine between the two names"),
        "text_map": Variable(
            ("dim", "name"), "for paired features: scaled vectors of fitted and unseen names"
        ),
        "text_origin": Variable(("dim",), "for paired features: their zero, centred and scaled"),
        "linear_weight": Variable(("whitened", "fitted_class"), "logistic regression on whitened images"),
        "linear_bias": Variable(("fitted_class",), "bias of that regression"),
        "exemplar": Variable(("neighbor", "whitened"), "a training image for the nearest-neighbour search"),
        "exemplar_class": Variable(("neighbor",), "its place in seen_class"),
        "taught_line": Variable(("seen_scorer", "line"), "turns a taught prototype's cosine into this score"),
        "seen_blend": Variable(("seen_scorer",), "weights of prototype, regression, neighbour and text"),
        "name_blend": Variable(("name_scorer",), "weights of predicted prototype, ConSE and text"),
        "gate_weight": Variable(("sign",), "weights of the signs that add up to novelty"),
        "outlier_line": Variable(("line",), "gives the least novelty from minus the best seen cosine"),
        "name_floor": Variable((), "least cosine to a name's prototype for the name to fit"),
        # The paper's head
        "hidden_weight": Variable(("dim", "hidden"), "first layer of a two-layer mapping"),
        "hidden_bias": Variable(("hidden",), "bias of that layer"),
        "map_weight": Variable(("map_input", "semantic"), "last layer of the mapping to name vectors"),
        "map_bias": Variable(("semantic",), "bias of that layer"),
        "softmax_weight": Variable(("dim", "seen_class"), "classifier of seen images"),
        "softmax_bias": Variable(("seen_class",), "bias of that classifier"),
        "width": Variable(("seen_class",), "RMS distance of the class's mapped images from its vector"),
        "reference": Variable(("training_image", "semantic"), "mapped training image, for the LoOP gate"),
        "spread": Variable(("training_image",), "RMS distance of that image to its neighbours"),
        "neighbors": Variable((), "how many neighbours the LoOP gate compares"),
        "gate_slope": Variable((), "log odds per unit of the gate's score, in the Bayesian combination"),
    },
)

PREDICTIONS = Kind(
    "predictions",
    "images predict",
    {
        **_IMAGES,
        **_CLASSES,
        **{name: replace(_CLASSES[name], coordinate=True) for name in ("seen_vector", "unseen_vector")},
        "embedding": Variable(("image", "semantic"), "the image among the name vectors", nan),
        "novelty": Variable(("image",), "higher is more novel", nan, required=True),
        "threshold": Variable(
            ("image",),
            "of novelty, set for the image's batch; infinite once it has a curator's label",
            nan,
            required=True,
            was_scalar=True,
        ),
        "novel_share": Variable(
            ("image",), "share of novel images in the image's batch, estimated or given", nan
        ),
        "drift": Variable(
            ("image",), "how far that batch's seen classes have moved, in standard deviations of novelty", nan
        ),
        "reviewed": Variable(("image",), "whether a curator has labelled or dismissed the image"),
        "is_novel": Variable(("image",), "whether novelty is above the threshold", required=True),
        "fits_name": Variable(("image",), "whether the image is close enough to unseen_label to bear it"),
        "label": Variable(
            ("image",), 'seen_label; if novel, unseen_label where that fits, else "unknown"', required=True
        ),
        "seen_label": Variable(("image",), "the likeliest seen class", required=True),
        "unseen_label": Variable(("image",), "the likeliest unseen class, if any is named", required=True),
        "confidence": Variable(("image",), "probability that the label is right", nan),
        "true_label": Variable(("image",), "class given with the features; empty where unknown"),
    },
)

EVALUATION = Kind(
    "image evaluation",
    "images evaluate",
    {
        "seen_accuracy": Variable((), "mean accuracy over seen classes"),
        "unseen_accuracy": Variable((), "mean accuracy over unseen classes"),
        "zero_shot_accuracy": Variable((), "the same, if the images were known to be unseen"),
        "harmonic_mean": Variable((), "of seen and unseen accuracy"),
        "curve_area": Variable((), "area under the seen-unseen curve"),
        "auroc": Variable((), "chance that a novel image has more novelty than a seen one"),
        "class": Variable(("class",), "a true label"),
        "role": Variable(("class",), "seen, unseen, or other if the model has no name for it"),
        "images": Variable(("class",), "images of the class"),
        "accuracy": Variable(("class",), "share labelled right; for role other, share flagged"),
        "zero_shot": Variable(("class",), "share whose unseen_label is right"),
        "flagged": Variable(("class",), "share flagged as novel"),
        "unknown": Variable(("class",), "share labelled unknown"),
        "curve_threshold": Variable(("point",), "a novelty threshold"),
        "curve_seen": Variable(("point",), "seen accuracy at that threshold"),
        "curve_unseen": Variable(("point",), "unseen accuracy at that threshold"),
    },
)

CLUSTERS = Kind(
    "image clusters",
    "images discover",
    {
        "cluster": Variable(("cluster",), "number of the group, from 1 for the most excess", required=True),
        "cluster_id": Variable(("cluster",), "id of the group, which it keeps from one run to the next"),
        "size": Variable(("cluster",), "images in the group", required=True),
        "expected": Variable(("cluster",), "how many of them the training images predict"),
        "excess": Variable(("cluster",), "size less expected", required=True),
        "surprise": Variable(("cluster",), "minus log10 of the chance of such an excess with nothing new"),
        "nearest_class": Variable(("cluster",), "the seen class that the group is most like"),
        "known_probability": Variable(
            ("cluster",), "probability that it is a known class that looks different"
        ),
        "example": Variable(("cluster", "example_rank"), "id of a typical image, the most typical first"),
        "word": Variable(("cluster", "word_rank"), "a word of the vocabulary, the nearest first"),
        "embedding": Variable(("cluster", "semantic"), "mean of the group's images among the name vectors"),
        "centroid": Variable(("cluster", "dim"), "mean features of the group's images", required=True),
        "image": Variable(("image",), "id of an image that is in a group", required=True),
        "image_cluster": Variable(("image",), "the group that the image is in", required=True),
        "typicality": Variable(("image",), "cosine between the image and the middle of its group"),
        "earlier_id": Variable(("earlier",), "id of a group that is no longer listed", coordinate=True),
        "earlier_centroid": Variable(("earlier", "dim"), "its last centroid", coordinate=True),
        "earlier_size": Variable(("earlier",), "its last size", coordinate=True),
    },
)

MATCHES = Kind(
    "image matches",
    "images search",
    {
        "image": Variable(("image",), "id of the image, the nearest first", required=True),
        "similarity": Variable(("image",), "cosine with the word or image that was sought", required=True),
        "label": Variable(("image",), "the label that the image was given"),
        "novelty": Variable(("image",), "higher is more novel"),
    },
)
