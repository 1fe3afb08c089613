"""The groups that `images discover` finds, as docs/images-accuracy.md gives them.

python benchmarks/image_groups.py DATA [PART...] [--validation]

The part `weights` reads only training files, and prints the `KNOWN_WEIGHTS` of discover/known.py.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from image_sets import header, labels, leaders, less, places_in_class, row, run_parts
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from firstsight import images
from firstsight.pipelines.images.discover.findings import judge_groups
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.pipelines.images.reviews import read_reviews
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.inputs import Input


def discovery(sets):
    """CIFAR-100 with five classes withheld and no names, five times. Figures are counts."""
    test, found = sets.split("cifar100")[1], defaultdict(list)
    for seed in range(5):
        new = sets.drawn("cifar100", 5, seed)
        is_old = ~np.isin(labels(test), new)
        batches = {
            "Five new classes of 40 images": np.ones_like(is_old),
            "One new class of 40 images": is_old | (labels(test) == new[0]),
            "Five new classes of 8 images": is_old | (places_in_class(test, 0) < 0.2),
            "Nothing new": is_old,
        }
        for title, rows in batches.items():
            first = leaders(images.discover(test.isel(image=rows), sets.fit("cifar100", without=new)), test)
            found[title].append([len(set(first) & set(new)), sum(name not in new for name in first)])
    header("Batch", "New classes found", "Groups of a known class")
    for title, counts in found.items():
        row(title, *np.mean(counts, axis=0), scale=1)


def weeks(sets):
    """Grocery's test photos in two random halves. Five classes are withheld from training and the first."""
    (train, test), found = sets.split("grocery"), defaultdict(list)
    test = test.drop_vars("batch")
    for seed in range(5):
        new, is_first = sets.drawn("grocery", 5, seed), places_in_class(test, seed) < 0.5
        first, second = less(test.isel(image=is_first), new), test.isel(image=~is_first)
        with tempfile.TemporaryDirectory() as name:
            run, model = Path(name), Path(name, "model.zarr")
            images.fit(stored(less(train, new), run / "train.zarr"), out=model, text_encoder="none")
            clusters = images.discover(stored(first, run / "features.zarr"), model, run / "clusters.zarr")
            found["No review"].append([clusters.sizes["cluster"], *second_week(second, model, new)])
            # The curator gives each group its commonest class, and unticks the members that are of another.
            truth = first["label"].to_series()[clusters["image"].values]
            named = np.array(leaders(clusters, first), object)[clusters["image_cluster"].values - 1]
            kept = truth[truth == named]
            ids = clusters["cluster_id"].sel(cluster=clusters["image_cluster"]).to_series()[kept.index]
            if len(kept):
                images.label(run, pd.DataFrame({"group": ids, "label": kept}))
            both = xr.concat(
                [first.assign(batch="first"), second.assign(batch="second")], "image", data_vars="all"
            )
            for title, batch in ("Reviewed", second), ("Reviewed, with the first week in the store", both):
                found[title].append([clusters.sizes["cluster"], *second_week(batch, model, new)])
    titles = (
        "Groups in the first week",
        "Groups with nothing new",
        "Flagged, in percent",
        "New classes found of 5",
    )
    header("Second week", *titles)
    for title, rows in found.items():
        cells = (f"{one.mean():.1f} ({one.min():.2g} to {one.max():.2g})" for one in np.transpose(rows))
        print(f"| {title} | {' | '.join(cells)} |")


def stored(dataset, out):
    return images.ingest(dataset["feature"], out, labels=labels(dataset))


def second_week(batch, model, new):
    usual = less(batch, new)
    flagged = images.predict(usual, model)["is_novel"].values.mean()
    found = set(leaders(images.discover(batch, model), batch)) & set(new)
    return images.discover(usual, model).sizes["cluster"], 100 * flagged, len(found)


def set_apart(dataset, seed, strength):
    """Which images go into a batch. With `strength`, they lie to one side of their class, as in a drift."""
    random, features, truth = np.random.default_rng(seed), dataset["feature"].values, labels(dataset)
    side = np.zeros(len(truth))
    for name in np.unique(truth):
        own = features[truth == name]
        along = np.linalg.svd(own - own.mean(axis=0), full_matrices=False)[0][:, random.integers(2)]
        side[truth == name] = along / along.std() * random.choice([-1, 1]) * strength * random.exponential()
    return (pd.Series(side + random.normal(size=len(side))).groupby(truth).rank(pct=True) > 0.55).to_numpy()


def labelled_groups(sets, name, seed, strength):
    """The terms of each group that a scan finds, and whether most of its images are of a trained class."""
    whole = sets.training(name)
    new, in_batch = sets.drawn(name, 8, 1000 + seed), set_apart(whole, seed, strength)
    batch, train = whole.isel(image=in_batch), less(whole.isel(image=~in_batch), new)
    if seed % 3 == 2:  # a batch that lacks many classes
        batch = less(batch, sorted(set(sets.drawn(name, 40, seed)) - set(new)))
    model = ImageModel.from_dataset(images.fit(train, text_encoder="none"))
    found = judge_groups(model, batch["feature"].values, read_reviews("none", None, Input(batch, FEATURES)))
    standard = model.standardise(batch["feature"].values)
    is_old = dict(zip(map(bytes, standard), ~np.isin(labels(batch), new), strict=True))
    is_known = [np.mean([is_old[bytes(one)] for one in members]) > 0.5 for members in found.features]
    return pd.DataFrame(found.terms).assign(is_known=is_known, set=name, seed=seed)


def weights(sets):
    cases = [("grocery", seed, (0, 2, 4, 8)[seed % 4]) for seed in range(16)]
    cases += [(name, seed, 2 * (seed % 4 == 1)) for name in ("cifar100", "banking77") for seed in range(7)]
    groups = pd.concat([labelled_groups(sets, *case) for case in cases], ignore_index=True)
    terms, is_known = groups.iloc[:, 1:-3].to_numpy(), groups["is_known"].to_numpy(bool)

    def fitted(rows):
        return LogisticRegression(C=10).fit(terms[rows], is_known[rows])

    whole, probability = fitted(slice(None)), np.zeros(len(groups))
    for held in (groups["seed"].to_numpy() % 5 == fold for fold in range(5)):
        probability[held] = fitted(~held).predict_proba(terms[held])[:, 1]
    print("KNOWN_WEIGHTS:", np.r_[whole.intercept_, whole.coef_[0]].round(1).tolist())
    print(f"{len(groups)} groups; cross-validated AUROC {roc_auc_score(is_known, probability):.2f}")
    print(pd.crosstab(pd.cut(probability, [0, 0.3, 0.5, 0.6, 0.7, 0.8, 1]), [groups["set"], is_known]))
    return groups


if __name__ == "__main__":
    run_parts(__doc__, discovery, weeks, weights)
