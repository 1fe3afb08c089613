"""The first pass of `images predict`, which finds each batch's share of novel images and its drift."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array, concat_columns
from firstsight.pipelines.images.model.batches import BatchEstimator
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.pipelines.images.model.profile import BatchEstimate, NoveltyProfile
from firstsight.pipelines.images.model.stored import flatten
from firstsight.pipelines.images.rows import feature_args, read_features, read_texts, row_blocks
from firstsight.pipelines.images.samples import Verdicts
from firstsight.pipelines.runtime.cluster import Shared, Task, as_node, run_tasks
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.store.inputs import Input
from firstsight.storage.store.ledger import read_record

_RECORD = "batches"  # the estimates of the last run, by a fingerprint of all that each depends on
# A larger batch is judged by a sample of about so many images, or so many a class if that is more.
_SAMPLE, _SAMPLE_PER_CLASS = 5_000, 20  # judgements, which give a novel share to about one point

_Scored = dict[str, tuple[Array, Array]]  # by batch: the novelty and seen labels of some of its images


@dataclass(frozen=True)
class Survey:
    """The estimates by batch, or a Dask task that gives them. The one under None holds for every batch."""

    estimates: Any
    batches: Mapping[str, Collection[str]] = field(default_factory=dict)  # by block, where they are known
    records: Mapping[str, bytes] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        source: Input,
        model: ImageModel,
        verdicts: Verdicts,
        novel_share: float | Literal["auto"],
        out: Location | None,
    ) -> Self:
        """It is lazy without `out`. With it, only batches that changed since that was written are read."""
        if novel_share != "auto" or model.profile is None:
            return cls({None: model.given_share(novel_share)})
        small = model.without_sample()
        shared, blocks = Shared((small, verdicts)), row_blocks(source)
        slabs = {key: (batch_slab(source, rows), rows.stop - rows.start) for key, rows in blocks.items()}

        def task(key: str, sizes: Any) -> Task:
            return _score_block, (shared, sizes, slabs[key][0], *feature_args(source, blocks[key]))

        if out is None:
            sizes = as_node((_total, ([as_node((_batch_sizes, args)) for args in slabs.values()],)))
            scored = [as_node(task(key, sizes)) for key in blocks]
            return cls(as_node((_estimate, (Shared(model.profile), scored))))

        counts = run_tasks([(_batch_sizes, args) for args in slabs.values()], "Listing batches")
        batches = dict(zip(blocks, counts, strict=True))
        common, inputs = fingerprint(flatten(small), verdicts.fingerprint), defaultdict(list)
        for key, rows in blocks.items():
            for name in batches[key]:
                inputs[name].append(source.fingerprint(image=rows))
        digests = {name: fingerprint(common, name, parts) for name, parts in inputs.items()}
        earlier = json.loads(read_record(out, _RECORD) or "{}")
        estimates = {name: BatchEstimate(*earlier[key]) for name, key in digests.items() if key in earlier}
        total = Shared(_total(batches.values()))
        stale = [task(key, total) for key in blocks if not estimates.keys() >= set(batches[key])]
        estimates = _estimate(model.profile, run_tasks(stale, "Estimating novel shares")) | estimates
        record = json.dumps({digests[name]: estimates[name] for name in sorted(digests)})
        return cls(estimates, batches, {_RECORD: record.encode()})

    def for_block(self, key: str) -> tuple[Any, str]:
        """The estimates that a block needs, as an argument of its task, and their fingerprint."""
        if not isinstance(self.estimates, dict):
            return self.estimates, ""
        needed = {name: self.estimates[name] for name in self.batches.get(key, self.estimates)}
        return Shared(needed), fingerprint(list(needed.items()))


def batch_slab(source: Input, rows: slice) -> Any:
    return source.slab("batch", image=rows) if "batch" in source.dataset else None


def split_batches(slab: Any, images: int) -> tuple[Array, list[str]]:
    """Each image's place among the batches of a `batch_slab`, and their names. No slab means one batch."""
    if slab is None:
        return np.zeros(images, np.intp), [""]
    names = read_texts(slab, "batch")
    # A batch's images mostly lie together, so only the first of each run has to be looked up.
    is_first = np.r_[True, names[1:] != names[:-1]]
    places, distinct = pd.factorize(names[is_first])
    return places[np.cumsum(is_first) - 1], distinct.tolist()


def _batch_sizes(slab: Any, images: int) -> dict[str, int]:
    places, names = split_batches(slab, images)
    return dict(zip(names, np.bincount(places).tolist(), strict=True))


def _total(blocks: Iterable[Mapping[str, int]]) -> dict[str, int]:
    sizes = Counter[str]()
    for block in blocks:
        sizes.update(block)
    return dict(sizes)


def _is_sampled(features: Array, shares: Array) -> Array:
    """Each image is taken with the probability in `shares`, by its content, so that order does not matter."""
    sums = np.ascontiguousarray(features, np.float32).view(np.uint32).sum(axis=1, dtype=np.uint32)
    return np.asarray(pd.util.hash_array(sums, categorize=False) / 2.0**64 <= shares)


def _score_block(
    shared: tuple[ImageModel, Verdicts], sizes: Mapping[str, int], batches: Any, *slabs: Any
) -> _Scored:
    """Reviewed images are left out, since the model has been trained on them."""
    (model, verdicts), features = shared, read_features(*slabs)
    places, names = split_batches(batches, len(features))
    wanted = max(_SAMPLE, _SAMPLE_PER_CLASS * len(model.seen_class))
    rows = _is_sampled(features, wanted / np.array([sizes[name] for name in names])[places])
    features, places = features[rows], places[rows]
    novelty, labels = model.novelty_and_labels(features)
    places[verdicts.find(features)[0]] = -1
    return {name: (novelty[places == at], labels[places == at]) for at, name in enumerate(names)}


def _estimate(profile: NoveltyProfile, blocks: Iterable[_Scored]) -> dict[str, BatchEstimate]:
    parts = defaultdict(list)
    for block in blocks:
        for name, scored in block.items():
            parts[name].append(scored)
    estimator = BatchEstimator(profile)
    return {name: estimator(*concat_columns(scored)) for name, scored in parts.items()}
