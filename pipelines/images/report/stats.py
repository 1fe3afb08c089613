"""The statistics and samples that the plots and the report need, from one pass over the predictions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.rows import row_blocks
from firstsight.pipelines.runtime.cluster import check_visible, run_tasks
from firstsight.storage.matrices.class_names import as_text, spelled_like
from firstsight.storage.store.inputs import Input

_GALLERY = 40  # images in each of the report's galleries; a judgement
_MAP_IMAGES = 1500  # a judgement: t-SNE's time grows with them
_MAP_BLOCKS = 32  # embeddings are most of a store's bytes, so the map reads only so many blocks
_READ = ("label", "true_label", "novelty", "is_novel", "confidence", "reviewed", "threshold")


@dataclass(frozen=True)
class PredictionStats:
    """A summary of predictions. True labels are respelled to match the model's class names.

    Attributes:
        novelty: Of every image.
        truth_kind: For every image, 1 if its true class is a seen one, 2 if another, and 0 if it has none.
        pairs: How many images have each `true_label`, `label` and `is_novel`.
        galleries: The images to review, a row each: the most "novel", the least confident ("unsure"), and
            the "wrong" ones, the most confident first. Those that were reviewed are left out.
        thresholds: The lowest and the highest.
        sample: Images drawn at random, a row each. `embedding` has their vectors.
    """

    novelty: Array
    truth_kind: Array
    pairs: pd.DataFrame
    galleries: dict[str, pd.DataFrame]
    sample: pd.DataFrame
    embedding: Array
    seen: list[str]
    unseen: list[str]
    thresholds: tuple[float, float]

    @classmethod
    def of(cls, source: Input, mapped: bool = True) -> Self:
        check_visible(source.store)
        dataset, blocks = source.dataset, list(row_blocks(source).values())
        seen, unseen = (dataset[name].values.tolist() for name in ("seen_class", "unseen_class"))
        drawn = _sample_rows(blocks) if mapped else np.empty(0, int)
        tasks = []
        for rows in blocks:
            own = drawn[(drawn >= rows.start) & (drawn < rows.stop)] - rows.start
            names = [name for name in (*_READ, *["embedding"] * bool(len(own))) if _per_image(dataset, name)]
            slabs = {name: source.slab(name, image=rows) for name in names}
            tasks.append((_block, (seen, unseen, rows.start, own, slabs)))
        novelty, truth_kind, pairs, tops, samples, vectors, levels = zip(
            *run_tasks(tasks, "Reading predictions"), strict=True
        )

        def with_ids(table: pd.DataFrame) -> pd.DataFrame:
            ids = as_text(dataset["image"].values[table.index], source.name)
            return table.assign(image=ids.astype(object))

        counts = pd.concat(pairs).groupby(["true_label", "label", "is_novel"], as_index=False).sum()
        # A store of format version 1 has one threshold. A reviewed image's is infinite.
        found = np.concatenate(levels) if dataset["threshold"].ndim else dataset["threshold"].values[None]
        finite = found[np.isfinite(found)] if np.isfinite(found).any() else np.concatenate(novelty).max()
        return cls(
            np.concatenate(novelty),
            np.concatenate(truth_kind),
            counts,
            {name: with_ids(rows) for name, rows in _galleries(pd.concat(tops)).items()},
            with_ids(pd.concat(samples)),
            np.concatenate([own for own in vectors if own is not None] or [np.empty((0, 0))]),
            seen,
            unseen,
            (float(finite.min()), float(finite.max())),
        )

    @property
    def has_truth(self) -> bool:
        """Whether any true label is a class of the model. Folders of dates or cameras give labels too."""
        return bool(self.pairs["true_label"].isin([*self.seen, *self.unseen]).any())


def _per_image(dataset: xr.Dataset, name: str) -> bool:
    return name in dataset and "image" in dataset[name].dims


def _galleries(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    table = table[~table.index.duplicated()]
    table = table[~table["reviewed"]] if "reviewed" in table else table
    return {
        "novel": table.nlargest(_GALLERY, "novelty"),
        "unsure": table.nsmallest(_GALLERY, "confidence"),
        "wrong": table[table["is_wrong"]].nlargest(_GALLERY, "confidence"),
    }


def _sample_rows(blocks: list[slice]) -> Array:
    spread = np.unique(np.linspace(0, len(blocks) - 1, _MAP_BLOCKS).round().astype(int))
    rows = np.concatenate([np.arange(blocks[at].start, blocks[at].stop) for at in spread])
    return np.sort(np.random.default_rng(0).permutation(rows)[:_MAP_IMAGES])


def _block(seen: list[str], unseen: list[str], start: int, drawn: Array, slabs: dict[str, Any]) -> Any:
    values = {name: np.asarray(slab) for name, slab in slabs.items()}
    embedding = values.pop("embedding")[drawn] if "embedding" in values else None
    table = pd.DataFrame({n: v.astype(object) if v.dtype.kind == "T" else v for n, v in values.items()})
    table.index += start
    truth = table.get("true_label", pd.Series("", table.index))
    names = truth.unique().tolist()
    spelled = dict(zip(names, spelled_like(names, [*seen, *unseen]), strict=True))
    table["true_label"] = truth = truth.map(spelled)
    # An image of a class that the model has no name for is right if it is flagged.
    is_named = truth.isin([*seen, *unseen])
    table["is_wrong"] = np.where(is_named, truth != table["label"], (truth != "") & ~table["is_novel"])
    return (
        values["novelty"],
        np.select([truth.isin(seen), truth != ""], [1, 2]).astype(np.int8),
        table.groupby(["true_label", "label", "is_novel"], as_index=False).size(),
        pd.concat(_galleries(table).values()),
        table.iloc[drawn],
        embedding,
        np.unique(values.get("threshold", [])),
    )
