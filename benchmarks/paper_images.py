"""The experiments of Socher, Ganjoo, Manning and Ng (2013), for docs/paper-images.md.

python benchmarks/paper_images.py DATA [EXPERIMENT...] [--all-pairs] [--out DIR]

DATA holds images/cifar10 (train.npz, test.npz, paper_curve.csv), images/cifar100 and words/
(huang_50d.txt.gz, glove_50d.txt.gz, nouns.txt). Tables are printed, and charts go to DIR.
cifar10_attributes.csv is model-labelled.
"""

import argparse
import functools
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from drawing import draw
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from timing import table

from firstsight import LocalOutlierProbability, ZeroShotClassifier, images
from firstsight.pipelines.images.arrays import unit
from firstsight.storage.images.class_vectors import class_vectors

PAIR = ("cat", "truck")
PAIRS = (("cat", "dog"), ("airplane", "automobile"), ("automobile", "deer"), ("deer", "ship"), PAIR)
SIX = ("forest", "lobster", "orange", "boy", "truck", "cat")
NO_VECTOR = ("flatfish", "hamster", "porcupine", "raccoon")
DISTRACTORS = (0, 5, 10, 20, 30, 40)


class Experiments:
    """Each fits on the training files and measures on the test files."""

    def __init__(self, arguments):
        self.data, self.out, self.all_pairs = arguments.data, arguments.out, arguments.all_pairs
        self.words = self.data / "words" / "huang_50d.txt.gz"
        self.stores = self._ingest("cifar10")
        (self.train, self.labels), (self.test, self.truth) = map(arrays, self.stores)
        self.fitted = functools.cache(self._fitted)

    def _ingest(self, name):
        return [images.ingest(self.data / "images" / name / f"{part}.npz") for part in ("train", "test")]

    def _fitted(self, unseen, words=None):
        return ZeroShotClassifier(words or self.words, unseen, "paper").fit(self.train, self.labels)

    def pairs(self):
        """Zero-shot accuracy by held-out pair."""
        pairs = list(itertools.combinations(np.unique(self.labels).tolist(), 2)) if self.all_pairs else PAIRS
        found = {" and ".join(pair): zero_shot(self.fitted(pair), self.test, self.truth) for pair in pairs}
        rows = [*found.items(), ("Mean", np.mean(list(found.values())))]
        table("Held-out pairs", ["Pair", "Zero-shot"], ([name, f"{share:.1%}"] for name, share in rows))
        draw(self.out, "pairs", {"Ours": (found, found.values())}, "Pair", "Zero-shot accuracy", type="bar")

    def gates(self):
        """Seen against unseen accuracy: both gates, alone and in the Bayesian pipeline."""
        authors = pd.read_csv(self.data / "images" / "cifar10" / "paper_curve.csv")
        curves = {f"Authors: {gate}": (c["seen_acc"], c["unseen_acc"]) for gate, c in authors.groupby("gate")}
        for decision, gate in itertools.product(("gate", "bayes"), ("gaussian", "loop")):
            options = {"unseen": PAIR, "method": "paper", "gate": gate, "decision": decision}
            model = images.fit(self.stores[0], self.words, **options)
            result = images.evaluate(images.predict(self.stores[1], model).compute())
            curves[f"Ours: {gate}, {decision}"] = result["curve_seen"].values, result["curve_unseen"].values
        levels, rows = (0.3, 0.5, 0.7, 0.8), []
        for name, (seen, unseen) in curves.items():
            order = np.argsort(np.asarray(seen), kind="stable")
            shares = np.interp(levels, np.asarray(seen)[order], np.asarray(unseen)[order], right=np.nan)
            rows.append([name, *("-" if np.isnan(share) else f"{share:.1%}" for share in shares)])
        table("Unseen accuracy", ["Curve", *(f"At {level:.0%} seen" for level in levels)], rows)
        draw(self.out, "gates", curves, "Seen accuracy", "Unseen accuracy", mode="lines")

    def attributes(self):
        """A classifier for each attribute; the unseen class whose attributes are likeliest wins."""
        has = pd.read_csv(Path(__file__).with_name("cifar10_attributes.csv"), index_col="class")
        seen, novel = ~np.isin(self.labels, PAIR), np.isin(self.truth, PAIR)
        scores = np.zeros((novel.sum(), len(PAIR)))
        for _, column in has.items():
            model = LogisticRegression(C=0.01, class_weight="balanced", max_iter=500)
            model.fit(self.train[seen], column[self.labels[seen]])
            scores += np.outer(model.decision_function(self.test[novel]), column[list(PAIR)])
        right = np.mean(np.array(PAIR)[scores.argmax(axis=1)] == self.truth[novel])
        words = zero_shot(self.fitted(PAIR), self.test, self.truth)
        table("Cat and truck", ["Attributes", "Word vectors"], [[f"{right:.1%}", f"{words:.1%}"]])

    def spaces(self):
        """LoOP in the mapped and the original space."""
        seen, rows = ~np.isin(self.labels, PAIR), []
        for name, paper, embed in (
            ("Mapped", "12%", self.fitted(PAIR).embed),
            ("Original", "78%", np.asarray),
        ):
            scores = LocalOutlierProbability().fit(embed(self.train[seen])).score_samples(embed(self.test))
            rows.append([name, paper, f"{np.mean(~np.isin(self.truth[scores.argsort()[:100]], PAIR)):.0%}"])
        gaussian = self.truth[np.argsort(-self.fitted(PAIR).novelty(self.test))[:100]]
        rows.append(["Mapped, Gaussian gate", "", f"{np.mean(~np.isin(gaussian, PAIR)):.0%}"])
        table("Seen images among the 100 most novel", ["Space", "Paper", "Ours"], rows)

    def layers(self):
        """One layer against two, on 106 classes."""
        sides = []
        for small, large in zip(self.stores, self._ingest("cifar100"), strict=True):
            features, labels = map(np.concatenate, zip(arrays(small), arrays(large), strict=True))
            # Huang's names are single words: maple for maple_tree, mower for lawn_mower.
            names = [name.removesuffix("_tree").removesuffix("_truck").split("_")[-1] for name in labels]
            kept = ~np.isin(names, NO_VECTOR)
            sides.append((features[kept], np.array(names)[kept]))
        models = (
            ZeroShotClassifier(self.words, SIX, "paper", layers=count).fit(*sides[0]) for count in (1, 2)
        )
        shares = [f"{zero_shot(model, *sides[1]):.1%}" for model in models]
        table(
            f"{len(set(sides[0][1]))} classes",
            ["Paper, two layers", "One layer", "Two"],
            [["52.7%", *shares]],
        )

    def distractors(self):
        """More candidate names: random nouns, or those nearest to the right name."""
        glove, known = self.data / "words" / "glove_50d.txt.gz", set(self.labels)
        nouns = [
            noun for noun in (self.data / "words" / "nouns.txt").read_text().split() if noun not in known
        ]
        own, others = np.split(unit(class_vectors(glove, [*PAIR, *nouns])), [len(PAIR)])
        model, random, curves = self.fitted(PAIR, glove), np.random.default_rng(0), {}
        for name, vector in zip(PAIR, own, strict=True):
            mapped = model.embed(self.test[self.truth == name])
            unbeaten = (mapped @ own.T).argmax(axis=1) == PAIR.index(name)
            beats = (mapped @ vector)[:, None] > mapped @ others.T
            orders = {
                "random": [random.permutation(len(nouns)) for _ in range(50)],
                "nearest": [np.argsort(-others @ vector)],
            }
            for kind, tries in orders.items():
                shares = [
                    np.mean([np.c_[unbeaten, beats[:, order[:count]]].all(axis=1) for order in tries])
                    for count in DISTRACTORS
                ]
                curves[f"{name}, {kind}"] = DISTRACTORS, shares
        rows = ([name, *(f"{share:.1%}" for share in shares)] for name, (_, shares) in curves.items())
        table("Accuracy with distractors", ["Class, distractors", *map(str, DISTRACTORS)], rows)
        draw(self.out, "distractors", curves, "Distractor words", "Zero-shot accuracy")

    def tsne(self):
        """Mapped test images among the name vectors."""
        names, truth = np.unique(self.labels).tolist(), self.truth[::2]
        points = np.concatenate(
            [unit(class_vectors(self.words, names)), self.fitted(PAIR).embed(self.test[::2])]
        )
        words, mapped = np.split(TSNE(random_state=0).fit_transform(points), [len(names)])
        groups = {"Seen": mapped[~np.isin(truth, PAIR)].T, **{name: mapped[truth == name].T for name in PAIR}}
        labels = [{"x": x, "y": y, "text": name} for name, (x, y) in zip(names, words.tolist(), strict=True)]
        draw(self.out, "tsne", groups, "", "", labels, mode="markers")


def arrays(store):
    return store["feature"].values.astype(np.float32), np.array(store["label"].values.tolist())


def zero_shot(model, features, truth):
    """The mean accuracy of the unseen classes, on images known to be novel."""
    return np.mean([np.mean(model.predict_unseen(features[truth == name]) == name) for name in model.unseen])


def main():
    names = ["pairs", "gates", "attributes", "spaces", "layers", "distractors", "tsne"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("experiments", nargs="*", help=f"of {', '.join(names)}; by default all")
    parser.add_argument("--all-pairs", action="store_true", help="hold out all 45 pairs, not five")
    parser.add_argument("--out", type=Path, default=Path("build/paper-images"))
    arguments = parser.parse_args()
    if unknown := set(arguments.experiments) - set(names):
        parser.error(f"no such experiment: {', '.join(unknown)}")
    experiments = Experiments(arguments)
    for name in arguments.experiments or names:
        getattr(experiments, name)()


if __name__ == "__main__":
    main()
