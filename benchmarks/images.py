"""The accuracy of labels and flags, as docs/images-accuracy.md gives it. Figures are in percent.

python benchmarks/images.py DATA [PART...] [--validation]

DATA holds words/, and in images/ a folder for each set, with train.npz and test.npz.
"""

import itertools

import numpy as np
from image_sets import NAMES, header, labels, less, places_in_class, row, run_parts
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from firstsight import images

MINILM, PAIR = "minilm_384d", ("cat", "truck")
FIGURES = {
    "zero_shot_accuracy": "Zero-shot",
    "seen_accuracy": "Seen",
    "unseen_accuracy": "Unseen",
    "harmonic_mean": "H",
    "auroc": "AUROC",
}
PAPER = {
    "Two layers, Gaussian gate": {},
    "Two layers, LoOP gate": {"gate": "loop"},
    "One layer, Gaussian gate": {"layers": 1},
    "Two layers, Gaussian gate, Bayesian": {"decision": "bayes"},
    "Two layers, LoOP gate, Bayesian": {"gate": "loop", "decision": "bayes"},
}


def twenty_unseen(sets, words=MINILM, count=5):
    """Models of CIFAR-100, each with its 20 unseen names."""
    splits = [sets.drawn("cifar100", 20, seed) for seed in range(3 if sets.validation else count)]
    return [(sets.fit("cifar100", words, unseen), unseen) for unseen in splits]


def two_unseen(sets):
    """Models of CIFAR-10, for every fifth pair of unseen names."""
    pairs = list(itertools.combinations(sets.classes("cifar10"), 2))[::5]
    return [(sets.fit("cifar10", MINILM, pair), pair) for pair in pairs]


def figures(batch, model, **options):
    """At a stated share of novel images, since H rewards flagging."""
    share = {} if model.attrs["settings"]["method"] == "paper" else {"novel_share": 0.5}
    result = images.evaluate(images.predict(batch, model, **share, **options).compute())
    return {name: float(result[name]) for name in FIGURES}


def mixed(batch, unseen, share, seed):
    """The largest part of the batch in which this share of the images is novel."""
    is_novel, random = np.isin(labels(batch), unseen), np.random.default_rng(seed)
    novel, seen = (random.permutation(np.flatnonzero(side)) for side in (is_novel, ~is_novel))
    size = min(len(novel) / share, len(seen) / (1 - share))
    return batch.isel(image=np.r_[novel[: round(size * share)], seen[: round(size * (1 - share))]])


def best_in_hindsight(found):
    """The accuracy with no flags, and with the best threshold."""
    truth = found["true_label"].values
    as_seen = found["seen_label"].values == truth
    as_novel = (found["unseen_label"].values == truth) & found["fits_name"].values
    gains = (as_novel.astype(int) - as_seen)[np.argsort(-found["novelty"].values)].cumsum()
    return as_seen.mean(), as_seen.mean() + max(gains.max(), 0) / len(truth)


def rare(sets):
    titles = "Estimated share", "Accuracy", "Never flagging", "Best threshold in hindsight", "Flagged"
    header("Novel", *titles, "Flags' confidence", "Flags right")
    for share in (0.02, 0.2, 0.5):
        rows, confidence, right = [], [], []
        for seed, (model, unseen) in enumerate(twenty_unseen(sets, count=10)):
            found = images.predict(mixed(sets.split("cifar100")[1], unseen, share, seed), model).compute()
            is_right, flags = found["label"].values == found["true_label"].values, found["is_novel"].values
            estimate = found["novel_share"].values[0]
            rows.append([estimate, is_right.mean(), *best_in_hindsight(found), flags.mean()])
            confidence += found["confidence"].values[flags].tolist()
            right += is_right[flags].tolist()
        row(f"{share:.0%}", *np.mean(rows, axis=0), np.mean(confidence), np.mean(right))


def names(sets):
    header("Task", *FIGURES.values())
    tasks = {
        "CIFAR-100, MiniLM": ("cifar100", twenty_unseen(sets, count=10)),
        "CIFAR-100, mpnet": ("cifar100", twenty_unseen(sets, "mpnet_768d", 3)),
        "CIFAR-10, MiniLM": ("cifar10", two_unseen(sets)),
    }
    for (title, (name, models)), refine in itertools.product(tasks.items(), (False, True)):
        found = [list(figures(sets.split(name)[1], model, refine=refine).values()) for model, _ in models]
        row(title + ", refined" * refine, *np.mean(found, axis=0))


def uneven(sets):
    """H with and without refinement, where the unseen classes are thinned."""
    header("Unseen classes in the batch", "H", "Refined", "Worst change")
    for name, models in ("cifar100", twenty_unseen(sets)), ("cifar10", two_unseen(sets)):
        test, count = sets.split(name)[1], len(models[0][1])
        thinnings = {
            "from all their images down to a tenth": np.geomspace(1, 0.1, count),
            "a tenth of each": np.full(count, 0.1),
            "half of them absent": np.arange(count) % 2,
        }
        for kind, shares in thinnings.items():
            found = []
            for model, unseen in models:
                kept = dict(zip(unseen, shares, strict=True))
                batch = test.isel(image=places_in_class(test, 0) < [kept.get(x, 1) for x in labels(test)])
                found.append([figures(batch, model, refine=one)["harmonic_mean"] for one in (False, True)])
            row(f"{name}, {kind}", *np.mean(found, axis=0), np.diff(found).min())


def copies(sets):
    """Five near copies of each training image: noise of a tenth of the features' spread."""
    header("Set", "Accuracy", "With copies", "Known images flagged", "With copies")
    for name, words, count in ("cifar100", MINILM, 20), ("cifar10", MINILM, 2):
        (train, test), unseen = sets.split(name), sets.drawn(name, count, 0)
        train = train.isel(image=places_in_class(train, 1) < (0.4 if name == "cifar100" else 0.2))
        bursts = train.isel(image=np.repeat(np.arange(train.sizes["image"]), 5))
        noise = np.random.default_rng(0).normal(size=bursts["feature"].shape)
        bursts["feature"] = bursts["feature"] + 0.1 * float(train["feature"].std()) * noise
        bursts = bursts.assign_coords(image=np.arange(bursts.sizes["image"]).astype(str))
        models = (images.fit(one, sets.words(words), unseen=unseen) for one in (train, bursts))
        found = [images.predict(test, model).compute() for model in models]
        flagged = (one["is_novel"].values[~np.isin(labels(test), unseen)].mean() for one in found)
        row(name, *((one["label"].values == labels(test)).mean() for one in found), *flagged)


def baselines(sets):
    """A fifth of the classes is withheld, with no names, three times."""
    novelty = "firstsight", "Nearest neighbour", "Relative Mahalanobis", "Max-logit"
    header("Set", "Seen accuracy: firstsight", "Logistic regression", *(f"AUROC: {name}" for name in novelty))
    for name in NAMES:
        (train, test), rows = sets.split(name), []
        for seed in range(1 if sets.validation else 3):
            withheld = sets.drawn(name, len(sets.classes(name)) // 5, seed)
            found = images.predict(test, sets.fit(name, without=withheld)).compute()
            is_novel = np.isin(labels(test), withheld)
            given, scores = simple_methods(less(train, withheld), test)
            right = [(one == labels(test))[~is_novel].mean() for one in (labels(found, "seen_label"), given)]
            rows.append(right + [roc_auc_score(is_novel, one) for one in (found["novelty"], *scores)])
        row(name, *np.mean(rows, axis=0))


def simple_methods(train, test):
    """The labels of a logistic regression, and three novelty scores. All use centred features of length 1."""
    center, truth = train["feature"].values.mean(axis=0), labels(train)
    known, new = (normalize(one["feature"].values - center) for one in (train, test))
    is_held = places_in_class(train, 0) < 0.2

    def regression(strength, rows):
        return LogisticRegression(C=strength, max_iter=300).fit(known[rows], truth[rows])

    best = max((1, 10, 100), key=lambda one: regression(one, ~is_held).score(known[is_held], truth[is_held]))
    linear = regression(best, slice(None))
    classes = np.unique(truth, return_inverse=True)[1]
    means = np.stack([known[classes == number].mean(axis=0) for number in range(classes.max() + 1)])
    precision = LedoitWolf(assume_centered=True).fit(known - means[classes]).precision_
    to_classes = ((new @ precision) * new).sum(axis=1)[:, None] - 2 * new @ precision @ means.T
    to_classes += ((means @ precision) * means).sum(axis=1)
    relative = to_classes.min(axis=1) - LedoitWolf().fit(known).mahalanobis(new)
    nearest, logit = -(new @ known.T).max(axis=1), -linear.decision_function(new).max(axis=1)
    return linear.predict(new), (nearest, relative, logit)


def paper(sets):
    header("Cat and truck, Huang's vectors", *FIGURES.values())
    methods = {title: options | {"method": "paper"} for title, options in PAPER.items()}
    for title, options in (methods | {"The default method": {}}).items():
        model = sets.fit("cifar10", "huang_50d", PAIR, **options)
        row(title, *figures(sets.split("cifar10")[1], model).values())


def distractors(sets):
    """Cat and truck among 40 random nouns, five times."""
    header("Vectors", "Zero-shot", "Worst draw")
    nouns = (sets.data / "words" / "nouns.txt").read_text().split()
    nouns = [noun for noun in nouns if noun not in sets.classes("cifar10")]
    draws = (np.random.default_rng(seed).choice(nouns, 40, replace=False).tolist() for seed in range(5))
    models = (sets.fit("cifar10", "glove_50d", (*PAIR, *draw)) for draw in draws)
    found = [figures(sets.split("cifar10")[1], model)["zero_shot_accuracy"] for model in models]
    row("GloVe", np.mean(found), min(found))


if __name__ == "__main__":
    run_parts(__doc__, rare, baselines, copies, names, uneven, distractors, paper)
