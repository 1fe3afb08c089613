"""`images discover`: groups of images in a batch that the model's classes do not explain."""

from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array, concat_columns, unit
from firstsight.pipelines.images.discover.groups import Group, Regions, find_groups
from firstsight.pipelines.images.discover.vocabulary import read_vocabulary, vocabulary, word_scores
from firstsight.pipelines.images.encoders.name_vectors import origins
from firstsight.pipelines.images.model.decisions import NAMED, Decisions
from firstsight.pipelines.images.model.model import ImageModel, flatten
from firstsight.pipelines.images.model.prototypes import PrototypeHead
from firstsight.pipelines.images.rows import check_comparable, feature_args, read_features, row_blocks
from firstsight.pipelines.images.samples import batch_sample
from firstsight.pipelines.images.settings import DiscoverSettings
from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.pipelines.runtime.cluster import Shared, check_visible, run_tasks, use_cluster
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import PathLike
from firstsight.storage.images.class_vectors import Words
from firstsight.storage.matrices.class_names import as_text
from firstsight.storage.schemas.images import CLUSTERS, FEATURES, IMAGE_MODEL
from firstsight.storage.store.inputs import DatasetLike, Input

# All are judgements.
_EXAMPLES, _WORDS = 12, 8  # listed for each group
_DESCRIBED_IMAGES = 100  # of a group, which choose its words
_NAMED_SHARE = 0.6  # of a group's images must get an unseen name for that name to explain the group


def discover(
    features: DatasetLike,
    model: DatasetLike,
    out: PathLike | None = None,
    words: Words | None = None,
    **options: Any,
) -> xr.Dataset:
    """Groups with more images than the training data predicts, the largest excess first. There may be none.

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

        def build() -> xr.Dataset:
            standard = fitted.standardise(batch_sample(source))
            groups, regions = find_groups(fitted, standard)
            named, means = _summarise(fitted, head, [standard[group.rows] for group in groups])
            shown = [number for number in range(len(groups)) if number not in named.values()]
            order, values = _tabulate(source, fitted, head, groups, shown, regions, means, settings.top)
            terms, vectors = vocabulary(stored, words, wanted) if len(order) else ([], np.zeros(0))
            values["word"] = np.full((len(order), 0), "", object)
            if terms:
                images = [head.space.project(standard[groups[at].rows[:_DESCRIBED_IMAGES]]) for at in order]
                scores = word_scores(head.space, images, fitted.seen_vector, vectors)
                values["word"] = np.array(terms, object)[np.argsort(-scores, kind="stable")[:, :_WORDS]]
            facts = {"images": source.dataset.sizes["image"], "explained_by_name": sorted(named)}
            return CLUSTERS.dataset(values, **facts, **origins(stored.dataset))

        # The groups follow the model, so that naming one and looking again needs no --overwrite.
        inputs = fingerprint(source.version(), flatten(fitted), wanted, words is not None)
        return deliver_whole(build, CLUSTERS, settings.recorded(), inputs, out, settings.overwrite)


def _summarise(model: ImageModel, head: PrototypeHead, groups: list[Array]) -> tuple[dict[str, int], Array]:
    """The number of the group that each unseen name explains, if any, and each group's mean point.

    Of the groups in which most images get a name, that name explains the one that it fits best.
    """
    claims, means = [], np.zeros((len(groups), len(model.center)), np.float32)
    for number, features in enumerate(groups):
        images = head.space.project(features)
        means[number] = images.points.mean(axis=0)
        found = Decisions(head.score_projected(images), model.threshold, model.sharpness)
        counts = np.bincount(found.label[found.outcome == NAMED], minlength=1)
        if counts.max() / len(features) >= _NAMED_SHARE:
            claims.append((float(found.scores.name_fit.mean()), str(model.names[counts.argmax()]), number))
    return {name: number for _, name, number in sorted(claims)}, means


def _tabulate(
    source: Input,
    model: ImageModel,
    head: PrototypeHead,
    groups: list[Group],
    numbers: list[int],
    regions: Regions,
    means: Array,
    top: int,
) -> tuple[Array, dict[str, Any]]:
    """The `top` of these group numbers by excess over the whole batch, and their variables of the dataset."""
    shared = Shared((model.without_sample(), head, regions, unit(means)))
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
        "nearest_class": model.seen_class[(means[order] @ head.space.seen_prototype.T).argmax(axis=1)],
        "example": examples,
        "embedding": head.embed(means[order], model.seen_vector),
        "centroid": sums[order] / sizes[order, None],
        "image": ids[listed],
        "image_cluster": rank[member_of[listed]],
        "typicality": typicality[listed],
    }


def _members(
    shared: tuple[ImageModel, PrototypeHead, Regions, Array], start: int, *slabs: Any
) -> tuple[tuple[Array, Array, Array], Array]:
    """The row, group and typicality of a block's group members, and each group's sum of features."""
    (model, head, regions, means), features = shared, read_features(*slabs)
    standard = model.standardise(features)
    images = head.space.project(standard)
    groups = regions.assign(standard, images.best_cosine)
    rows, sums = np.flatnonzero(groups >= 0), np.zeros(means.shape)
    for number in np.unique(groups[rows]):
        sums[number] = features[groups == number].sum(axis=0, dtype=np.float64)
    typicality = np.einsum("ij,ij->i", images.points[rows], means[groups[rows]])
    return (start + rows, groups[rows], typicality), sums
