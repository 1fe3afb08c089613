"""The first pass of `images predict`, which finds each batch's share of novel images and its drift."""

import json
from collections import defaultdict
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
from firstsight.pipelines.images.rows import feature_args, read_features, row_blocks
from firstsight.pipelines.images.samples import Verdicts
from firstsight.pipelines.runtime.cluster import Shared, as_node, run_tasks
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.class_names import as_text
from firstsight.storage.store.inputs import Input
from firstsight.storage.store.ledger import read_record

_RECORD = "batches"  # the estimates of the last run, by a fingerprint of all that each depends on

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
        tasks = {
            key: (_score_block, (shared, batch_slab(source, rows), *feature_args(source, rows)))
            for key, rows in blocks.items()
        }
        if out is None:
            return cls(
                as_node((_estimate, (Shared(model.profile), [as_node(task) for task in tasks.values()])))
            )

        batches = {key: split_batches(batch_slab(source, rows), 1)[1] for key, rows in blocks.items()}
        common, inputs = fingerprint(flatten(small), verdicts.fingerprint), defaultdict(list)
        for key, rows in blocks.items():
            for name in batches[key]:
                inputs[name].append(source.fingerprint(image=rows))
        digests = {name: fingerprint(common, name, parts) for name, parts in inputs.items()}
        earlier = json.loads(read_record(out, _RECORD) or "{}")
        estimates = {name: BatchEstimate(*earlier[key]) for name, key in digests.items() if key in earlier}
        stale = [task for key, task in tasks.items() if not estimates.keys() >= set(batches[key])]
        estimates = _estimate(model.profile, run_tasks(stale, "Surveying")) | estimates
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
    names = as_text(np.asarray(slab), "batch")
    # A batch's images mostly lie together, so only the first of each run has to be looked up.
    is_first = np.r_[True, names[1:] != names[:-1]]
    places, distinct = pd.factorize(names[is_first].astype(object))
    return places[np.cumsum(is_first) - 1], distinct.tolist()


def _score_block(shared: tuple[ImageModel, Verdicts], batches: Any, *slabs: Any) -> _Scored:
    """Reviewed images are left out, since the model has been trained on them."""
    (model, verdicts), features = shared, read_features(*slabs)
    places, names = split_batches(batches, len(features))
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
