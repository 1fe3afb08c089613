"""`images discover`: groups of images in a batch that the model's classes do not explain."""

from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.discover.groups import Balls, Group, find_groups
from firstsight.pipelines.images.discover.vocabulary import read_vocabulary, vocabulary
from firstsight.pipelines.images.encoders.name_vectors import origins
from firstsight.pipelines.images.model.model import ImageModel, flatten
from firstsight.pipelines.images.model.namers import word_scores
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

_EXAMPLES, _WORDS = 12, 8
_DESCRIBED = 100  # images of a group that choose its words
_NAMED_SHARE = 0.6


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
        head, _ = fitted.remembered("discover")

        def build() -> xr.Dataset:
            sample = batch_sample(source)
            standard = fitted.standard(sample)
            groups, balls = find_groups(fitted, standard)
            named = _named(fitted, head, groups, sample)
            numbers = [number for number in range(len(groups)) if number not in named]
            values = _tabulate(source, fitted, head, groups, numbers, balls, standard, settings.top)
            ranked = [standard[groups[number].rows[:_DESCRIBED]] for number in values.pop("number")]
            terms, vectors = vocabulary(stored, words, wanted) if ranked else ([], np.zeros(0))
            values["word"] = _nearest_words(fitted, head, ranked, terms, vectors)
            facts = {"images": source.dataset.sizes["image"], "explained_by_name": sorted(named.values())}
            return CLUSTERS.dataset(values, **facts, **origins(stored.dataset))

        # The groups follow the model, so that naming one and looking again needs no --overwrite.
        inputs = fingerprint(source.version(), flatten(fitted), wanted, words is not None)
        return deliver_whole(build, CLUSTERS, settings.recorded(), inputs, out, settings.overwrite)


def _named(model: ImageModel, head: PrototypeHead, groups: list[Group], sample: Array) -> dict[int, str]:
    """The groups that unseen names explain. A name takes the best fit of those whose images bear it."""
    claims = []
    for number, group in enumerate(groups if len(model.unseen_class) else []):
        labels = model.judge(sample[group.rows], ["label"])["label"]
        label = int(np.bincount(labels).argmax())
        if (labels == label).mean() >= _NAMED_SHARE and 0 <= label - len(model.seen_class) < len(
            model.unseen_class
        ):
            fit = head.weigh(head.space.view(model.standard(sample[group.rows]))).fit.mean()
            claims.append((float(fit), str(model.names[label]), number))
    return {number: name for name, number in {name: number for _, name, number in sorted(claims)}.items()}


def _tabulate(
    source: Input,
    model: ImageModel,
    head: PrototypeHead,
    groups: list[Group],
    numbers: list[int],
    balls: Balls,
    standard: Array,
    top: int,
) -> dict[str, Any]:
    """The variables of the dataset, from a pass over the whole batch, and each row's `number` in `groups`."""
    means = np.zeros((len(groups), standard.shape[1]), np.float32)
    for number, group in enumerate(groups):
        means[number] = head.space.view(standard[group.rows]).points.mean(axis=0)
    shared = Shared((model.without_sample(), head, balls, unit(means)))
    blocks = row_blocks(source).values() if numbers else []
    tasks = [(_members, (shared, rows.start, *feature_args(source, rows))) for rows in blocks]
    parts, sums = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0, np.float32))], np.zeros(means.shape)
    for part, total in run_tasks(tasks, "Grouping"):
        parts.append(part)
        sums += total
    rows, member_of, typicality = map(np.concatenate, zip(*parts, strict=True))

    sizes = np.bincount(member_of, minlength=len(groups))
    expected = sizes * np.array([group.expected / len(group.rows) for group in groups])
    numbers = [number for number in numbers if sizes[number]]
    order = np.array(sorted(numbers, key=lambda number: expected[number] - sizes[number])[:top], int)
    place = np.zeros(len(groups), int)
    place[order] = np.arange(1, len(order) + 1)
    ids = as_text(source.dataset["image"].values[rows], source.name).astype(object)
    listed = np.lexsort((ids, -typicality.round(5), place[member_of]))
    listed = listed[place[member_of[listed]] > 0]
    examples = np.full((len(order), _EXAMPLES), "", object)
    for row, number in zip(examples, order, strict=True):
        first = ids[listed[member_of[listed] == number][:_EXAMPLES]]
        row[: len(first)] = first
    return {
        "number": order,
        "cluster": place[order],
        "size": sizes[order],
        "expected": expected[order],
        "excess": (sizes - expected)[order],
        "surprise": np.array([group.surprise for group in groups])[order],
        "nearest_class": model.seen_class[(means[order] @ head.space.seen_prototype.T).argmax(axis=1)],
        "example": examples,
        "embedding": head.embed(means[order], model.seen_vector),
        "centroid": sums[order] / sizes[order, None],
        "image": ids[listed],
        "image_cluster": place[member_of[listed]],
        "typicality": typicality[listed],
    }


def _members(
    shared: tuple[ImageModel, PrototypeHead, Balls, Array], start: int, *slabs: Any
) -> tuple[tuple[Array, Array, Array], Array]:
    """A block's rows that are in groups, their groups and typicality; and each group's sum of features."""
    (model, head, balls, means), features = shared, read_features(*slabs)
    standard = model.standard(features)
    view = head.space.view(standard)
    groups = balls.members(standard, view.seen.max(axis=1))
    rows, sums = np.flatnonzero(groups >= 0), np.zeros(means.shape)
    for number in np.unique(groups[rows]):
        sums[number] = features[groups == number].sum(axis=0, dtype=np.float64)
    return (start + rows, groups[rows], np.einsum("ij,ij->i", view.points[rows], means[groups[rows]])), sums


def _nearest_words(
    model: ImageModel, head: PrototypeHead, groups: list[Array], terms: list[str], vectors: Array
) -> Array:
    if not terms:
        return np.full((len(groups), 0), "", object)
    fitted = model.seen_vector[: len(head.space.seen_prototype)]
    scores = word_scores(head.space, [head.space.view(images) for images in groups], fitted, vectors)
    return np.array(terms, object)[np.argsort(-scores, axis=1, kind="stable")[:, :_WORDS]]
