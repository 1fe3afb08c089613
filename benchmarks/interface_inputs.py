"""Generated files for benchmarks/interfaces.py: python benchmarks/interface_inputs.py JOB SCALE"""

import sys

import duckdb
import numpy as np
import pandas as pd


def trends(scale):
    """Two days of posts, on 300 hashtags for each unit of scale. A tenth of them trend, or at least 20.

    talk.csv has the same posts with authors, and with the tag as a word among three of 2,000 others.
    """
    random, topics, steps = np.random.default_rng(1), max(int(300 * scale), 40), np.arange(1440)
    rates = np.clip(random.lognormal(-2, 1.2, (topics, 1)), 0, 4) * (1 + 0.5 * np.sin(steps * np.pi / 360))
    onsets = random.integers(250, 1400, max(topics // 10, 20))
    since = steps - onsets[:, None]
    rise, height = random.uniform(4, 20, (2, len(onsets), 1))
    rates[: len(onsets)] += 2 * height * np.exp(np.where(since < 0, since / rise, -since / 15))
    counts = random.poisson(rates).T
    step, topic = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), topics)
    start = np.datetime64("2025-01-06", "s")
    posts = pd.DataFrame({"time": start + step * 120 + random.integers(120, size=len(step)), "topic": topic})
    duckdb.from_df(posts).select("time, 'what a day #tag' || topic AS text").write_csv("posts.csv")
    others = {f"word{n}": random.zipf(1.2, len(posts)) % 2000 for n in range(3)}
    talk = posts.assign(author=random.integers(1000 + len(posts) // 10, size=len(posts)), **others)
    text = "concat('tag', topic, ' word', word0, ' word', word1, ' word', word2)"
    duckdb.from_df(talk).select(f"time, 'user' || author AS author, {text} AS text").write_csv("talk.csv")
    names = [f"tag{number}" for number in range(len(onsets))]
    pd.DataFrame({"topic": names, "onset": start + onsets * 120}).to_csv("onsets.csv", index=False)


def images(scale):
    """10,000 labelled and 10,000 new images a unit, of 384 features. Two of 40 classes are unseen."""
    random, count = np.random.default_rng(2), max(int(10_000 * scale), 400)
    names, vectors = np.array([f"class{number}" for number in range(40)]), random.normal(size=(40, 16))
    means = (vectors @ random.normal(size=(16, 384)) / 8).astype(np.float32)
    words = pd.DataFrame([*vectors, random.normal(size=16)], [*names, "spare"])
    words.to_csv("words.txt", sep=" ", header=False)
    for name, first in {"train": 2, "new": 0}.items():
        classes = random.integers(first, 40, count)
        features = means[classes] + random.standard_normal((count, 384), np.float32)
        np.savez(f"{name}.npz", features=features, labels=names[classes])
    reviews = {"image": [f"new.npz:{row}" for row in range(50)], "label": names[classes[:50]]}
    pd.DataFrame(reviews).to_csv("reviews.csv", index=False)


def series(scale):
    """300 labelled random walks of 160 steps, and 5,000 new ones a unit."""
    random = np.random.default_rng(3)
    for name, count in {"known": 300, "unknown": max(int(5_000 * scale), 20)}.items():
        labels = random.integers(2, size=count)
        steps = random.standard_normal((count, 160), np.float32) + np.float32(0.1) * labels[:, None]
        np.savez(f"{name}.npz", x=steps.cumsum(axis=1, dtype=np.float32), labels=labels)
    np.save("queries.npy", np.load("unknown.npz")["x"][:, :100])
    np.save("references.npy", np.load("known.npz")["x"])


if __name__ == "__main__":
    {"trends": trends, "images": images, "series": series}[sys.argv[1]](float(sys.argv[2]))
