"""`images discover`: groups of images in a batch that the model's classes do not explain."""

from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array, concat_columns, unit
from firstsight.pipelines.images.discover.findings import Findings, judge_groups
from firstsight.pipelines.images.discover.groups import Regions
from firstsight.pipelines.images.discover.identity import identify
from firstsight.pipelines.images.discover.vocabulary import read_vocabulary, vocabulary, word_scores
from firstsight.pipelines.images.encoders.loading import same_encoder
from firstsight.pipelines.images.encoders.name_vectors import origins
from firstsight.pipelines.images.estimation import with_profile
from firstsight.pipelines.images.model.head import PrototypeHead
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.pipelines.images.model.stored import flatten
from firstsight.pipelines.images.reviews import read_reviews
from firstsight.pipelines.images.rows import check_comparable, feature_args, read_features, row_blocks
from firstsight.pipelines.images.samples import Verdicts, batch_sample
from firstsight.pipelines.images.settings import DiscoverSettings
from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.pipelines.runtime.cluster import Shared, check_visible, run_tasks, use_cluster
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.images.class_vectors import Words
from firstsight.storage.matrices.class_names import as_text
from firstsight.storage.schemas.images import CLUSTERS, FEATURES, IMAGE_MODEL
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import DatasetLike, Input, open_store

# All are judgements.
_EXAMPLES, _WORDS = 12, 8  # listed for each group
_DESCRIBED_IMAGES = 100  # of a group, which choose its words


def discover(
    features: DatasetLike,
    model: DatasetLike,
    out: PathLike | None = None,
    words: Words | None = None,
    **options: Any,
) -> xr.Dataset:
    """Groups with more images than the training data predicts, the largest excess first. There may be none.

    Reviewed images and groups are left out, and in a batch that has drifted, so are likely known classes.
    `words` stands in for word vectors that have moved since the fit, or for a mapping. The options are
    the fields of `DiscoverSettings`.
    """
    settings = DiscoverSettings.parse(options)
    with use_cluster(settings):
        source, stored = Input(features, FEATURES), Input(model, IMAGE_MODEL)
        check_visible(source.store)
        check_comparable(source, stored)
        fitted, wanted = ImageModel.from_dataset(stored.dataset), read_vocabulary(settings.vocabulary)
        head, _ = fitted.require_training_sample("discover")
        reviews = read_reviews(settings.reviews, model, source)
        verdicts = Verdicts.of(reviews)

        def build() -> xr.Dataset:
            sample = batch_sample(source)
            found = judge_groups(with_profile(fitted), sample[~verdicts.find(sample)[0]], reviews)
            order, values = _tabulate(source, fitted, verdicts, found, settings.top)
            values |= identify(fitted, values, _previous(out, stored))
            terms, vectors = vocabulary(stored, words, wanted) if len(order) else ([], np.zeros(0))
            values["word"] = np.full((len(order), 0), "", object)
            if terms:
                images = [head.space.project(found.features[at][:_DESCRIBED_IMAGES]) for at in order]
                scores = word_scores(head.space, images, fitted.seen_vector, vectors)
                values["word"] = np.array(terms, object)[np.argsort(-scores, kind="stable")[:, :_WORDS]]
            facts = {
                "images": source.dataset.sizes["image"],
                "drift": found.drift,
                "explained_by_name": found.explained_by_name,
                "explained_by_class": found.explained_by_class,
            }
            return CLUSTERS.dataset(values, **facts, **origins(stored.dataset))

        # The groups follow the model and the reviews, so that looking again needs no --overwrite.
        inputs = fingerprint(
            source.version(), flatten(fitted), wanted, words is not None, reviews.fingerprint
        )
        return deliver_whole(build, CLUSTERS, settings.recorded(), inputs, out, settings.overwrite)


def _previous(out: PathLike | None, model: Input) -> xr.Dataset | None:
    """The groups that `out` holds now, if their features are comparable with the model's."""
    attrs = None if out is None else read_attrs(Location.of(out))
    if (
        out is None
        or attrs is None
        or not same_encoder(attrs.get("encoder"), model.dataset.attrs.get("encoder"))
    ):
        return None
    return open_store(Location.of(out), lazy=False)


def _tabulate(
    source: Input, model: ImageModel, verdicts: Verdicts, found: Findings, top: int
) -> tuple[Array, dict[str, Any]]:
    """The `top` of the listed groups by excess over the whole batch, and their variables of the dataset."""
    head, groups, numbers = model.require_training_sample("discover")[0], found.groups, found.listed
    means = np.zeros((len(groups), len(model.center)), np.float32)
    for number, features in enumerate(found.features):
        means[number] = head.space.project(features).points.mean(axis=0)
    shared = Shared((model.without_sample(), head, found.regions, unit(means), verdicts))
    blocks = row_blocks(source).values() if numbers else []
    tasks = [(_members, (shared, rows.start, *feature_args(source, rows))) for rows in blocks]
    parts, sums = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))], np.zeros(means.shape)
    for part, total in run_tasks(tasks, "Grouping"):
        parts.append(part)
        sums += total
    rows, member_of, typicality = concat_columns(parts)

    sizes = np.bincount(member_of, minlength=len(groups))
    expected = sizes * np.array([group.expected / len(group.rows) for group in groups])
    numbers = [number for number in numbers if sizes[number]]
    order = np.array(sorted(numbers, key=lambda number: expected[number] - sizes[number])[:top], int)
    rank = np.zeros(len(groups), int)
    rank[order] = np.arange(1, len(order) + 1)
    ids = as_text(source.dataset["image"].values[rows], source.name).astype(object)
    listed = np.lexsort((ids, -typicality.round(5), rank[member_of]))
    listed = listed[rank[member_of[listed]] > 0]
    examples = np.full((len(order), _EXAMPLES), "", object)
    for row, number in zip(examples, order, strict=True):
        first = ids[listed[member_of[listed] == number][:_EXAMPLES]]
        row[: len(first)] = first
    return order, {
        "cluster": rank[order],
        "size": sizes[order],
        "expected": expected[order],
        "excess": (sizes - expected)[order],
        "surprise": np.array([group.surprise for group in groups])[order],
        "nearest_class": model.seen_class[found.nearest_class[order]],
        "known_probability": found.known_probability[order],
        "example": examples,
        "embedding": head.embed(means[order], model.seen_vector),
        "centroid": sums[order] / sizes[order, None],
        "image": ids[listed],
        "image_cluster": rank[member_of[listed]],
        "typicality": typicality[listed],
    }


def _members(
    shared: tuple[ImageModel, PrototypeHead, Regions | None, Array, Verdicts], start: int, *slabs: Any
) -> tuple[tuple[Array, Array, Array], Array]:
    """The row, group and typicality of a block's group members, and each group's sum of features."""
    (model, head, regions, means, verdicts), features = shared, read_features(*slabs)
    assert regions is not None
    standard = model.standardise(features)
    images = head.space.project(standard)
    groups = regions.assign(standard, images.best_cosine)
    groups[verdicts.find(features)[0]] = -1
    rows, sums = np.flatnonzero(groups >= 0), np.zeros(means.shape)
    for number in np.unique(groups[rows]):
        sums[number] = features[groups == number].sum(axis=0, dtype=np.float64)
    typicality = np.einsum("ij,ij->i", images.points[rows], means[groups[rows]])
    return (start + rows, groups[rows], typicality), sums
