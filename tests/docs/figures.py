"""Draws the manual's sketches of methods, and photographs the demo's report: run this file."""

import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from plotly.io.json import to_json_plotly
from scipy.special import softmax
from scipy.stats import norm

import firstsight
from firstsight.kernels.distances.shifted import best_shifts
from firstsight.pipelines.reports.charts import PALETTE, axis, chart, trace

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.browser import offline_page

FOLDER = Path(__file__).parents[2] / "docs/figures"
BLUE, RED, GREEN, _, ORANGE, _, INK = PALETTE
GREY, HIDDEN = "#a8a8a8", {"visible": False}


def sketch(traces, **layout):
    margin = {"l": 30, "r": 20, "t": 40, "b": 45}
    return chart(traces, margin=margin, font={"family": "Arial, Helvetica, sans-serif"}, **layout)


def plane(traces, **layout):
    """Points in two dimensions, at the same scale in both."""
    return sketch(traces, xaxis=HIDDEN, yaxis=HIDDEN | {"scaleanchor": "x"}, **layout)


def line(x, y, name, colour, **style):
    return trace(x, y, name=name, showlegend=bool(name), line={"color": colour, **style})


def dots(points, name, colour, size=6, **style):
    return trace(*np.transpose(points), "markers", name=name, marker={"color": colour, "size": size, **style})


def note(x, y, text, colour=INK, **style):
    return {"x": x, "y": y, "text": text, "showarrow": False, "font": {"color": colour}} | style


def circle(centre, radius, colour):
    (x0, y0), (x1, y1) = centre - radius, centre + radius
    return {"type": "circle", "x0": x0, "y0": y0, "x1": x1, "y1": y1, "line": {"color": colour, "width": 2}}


def bump(steps, at, width):
    return np.exp(-(((steps - at) / width) ** 2))


def shifted_distance(random):
    steps = np.arange(70)
    reference = bump(steps, 48, 5) + 0.4 * bump(steps, 33, 4)
    query = reference[30:55] + random.normal(0, 0.06, 25)
    shift = best_shifts([query], [reference])[1][0]
    placed = [(0, "", GREY), (shift, "query", RED)]
    return sketch(
        [line(steps, reference, "reference", BLUE)]
        + [line(at + steps[:25], query, name, colour) for at, name, colour in placed],
        annotations=[
            note(
                at + 7,
                0.85,
                f"shift {at}<br>distance {((query - reference[at : at + 25]) ** 2).sum():.2f}",
                RED if name else INK,
            )
            for at, name, _ in placed
        ],
        xaxis=axis("Step", showgrid=False),
        yaxis=HIDDEN,
    )


def vote(random):
    steps, window = np.arange(40), 30
    references = np.array(
        [bump(steps, 40, 14), 1.2 * bump(steps, 40, 8), 0.5 * bump(steps, 22, 6), 0.35 + 0 * steps]
    )
    query = bump(steps, 40, 11)[4:34] + random.normal(0, 0.04, window)
    distances, shifts = best_shifts([query] * 4, references)
    labels, traces, notes = ["1", "1", "-1", "-1"], [line(steps[:window], query, "new series", INK)], []
    for at, (reference, label) in enumerate(zip(references, labels, strict=True)):
        part, colour = reference[shifts[at] :][:window], RED if label == "1" else BLUE
        name = f"references with label {label}" * (at % 2)
        traces.append(line(steps[:window], part, name, colour, dash="dot"))
        text = f"d = {distances[at]:.2f}, weight {np.exp(-distances[at]):.2f}"
        notes.append(note(window - 0.5, part[-1], text, colour, xanchor="left"))
    across = axis("Step", showgrid=False, range=[0, 38], tickvals=[0, 10, 20, 29])
    return sketch(traces, annotations=notes, xaxis=across, yaxis=HIDDEN)


def horizon(random):
    steps = np.arange(-24, 25)
    posts = random.poisson(2 + 40 * np.exp(-abs(steps - 4) / np.where(steps < 4, 5, 6)))
    bands = [(-24, -12, "false", GREY), (-12, 0, "in time", GREEN), (0, 12, "late", ORANGE)]
    bands.append((12, 24, "false", GREY))
    shade = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "opacity": 0.2, "line": {"width": 0}}
    shade["layer"] = "below"
    ticks = {"tickvals": [-12, 0, 12], "ticktext": ["a horizon before", "onset", "a horizon after"]}
    return sketch(
        [{"type": "bar", "x": steps.tolist(), "y": posts.tolist(), "marker": {"color": INK}}],
        shapes=[shade | {"x0": start, "x1": stop, "fillcolor": colour} for start, stop, _, colour in bands],
        annotations=[
            note((start + stop) / 2, 1.1, f"An alert here is {word}", yref="paper")
            for start, stop, word, _ in bands
        ],
        xaxis=ticks | {"range": [-24, 24]},
        yaxis=axis("Posts", showgrid=False),
    )


def novel_share(random):
    seen, novel, x = norm(0, 1), norm(2.5, 1), np.linspace(-3.5, 6, 60)
    batch = np.append(seen.rvs(800, random), novel.rvs(200, random))
    shares = np.linspace(0.01, 0.99, 99)[:, None]
    share = softmax(np.log(shares * novel.pdf(batch) + (1 - shares) * seen.pdf(batch)).sum(1)) @ shares[:, 0]
    density, edges = np.histogram(batch, 30, (-3.5, 6), density=True)
    bars = trace((edges[1:] + edges[:-1]) / 2, density, type="bar", name="the batch", marker={"color": GREY})
    del bars["mode"]
    return sketch(
        [
            bars,
            line(x, (1 - share) * seen.pdf(x), f"seen images, {1 - share:.0%}", BLUE),
            line(x, share * novel.pdf(x), f"novel images, {share:.0%}", RED),
        ],
        xaxis=axis("Novelty", showgrid=False, zeroline=False),
        yaxis=HIDDEN,
    )


def refinement(random):
    centres = np.array([[-5, 0.5], [-1.5, -0.8], [4.5, 0]])
    images = np.repeat(centres, 35, axis=0) + random.normal(0, 0.55, (105, 2))
    prototypes = np.array([*centres[:2], predicted := (1.8, 1.4)])
    for _ in range(10):
        weights = softmax(-((images[:, None] - prototypes) ** 2).sum(axis=2), axis=1)[:, 2]
        prototypes[2] = np.average(images, axis=0, weights=weights)
    start = {"ax": predicted[0], "ay": predicted[1], "axref": "x", "ayref": "y", "startstandoff": 10}
    arrow = start | {"showarrow": True, "arrowhead": 2, "arrowcolor": RED, "standoff": 10}
    return plane(
        [
            dots(images, "the batch", GREY),
            dots(centres[:2], "seen prototypes", BLUE, 14, symbol="diamond"),
            dots([predicted], "predicted from the name", RED, 14, symbol="diamond-open"),
            dots(prototypes[2:], "refined", RED, 14, symbol="diamond"),
        ],
        annotations=[note(*prototypes[2], "", **arrow)],
    )


def discovery(random):
    centres = np.array([[-5, 0], [0, 0], [5, 0]])
    training, new = (
        np.repeat(centres, sizes, axis=0) + random.normal(0, 0.7, (sum(sizes), 2))
        for sizes in ([40, 40, 0], [28, 32, 20])
    )
    notes = []
    for centre, verdict in zip(centres, ["as expected", "as expected", "<b>a new group</b>"], strict=True):
        old, fresh = ((np.linalg.norm(some - centre, axis=1) < 1.5).sum() for some in (training, new))
        notes.append(note(centre[0], -2.5, f"{fresh} new, {old} training<br>{verdict}"))
    return plane(
        [dots(training, "training images", BLUE), dots(new, "new images", RED)],
        shapes=[circle(centre, 1.5, INK) for centre in centres],
        annotations=notes,
    )


def boxes(random):
    leaves = [random.uniform([0, 0], [13, 4], (192, 2))]
    for _ in range(4):  # each leaf is halved along its longest side
        ordered = [leaf[leaf[:, np.ptp(leaf, axis=0).argmax()].argsort()] for leaf in leaves]
        leaves = [half for leaf in ordered for half in np.split(leaf, 2)]
    query, points = np.array([4.4, 2.2]), np.concatenate(leaves)
    radius = np.sort(np.linalg.norm(points - query, axis=1))[7]
    shapes, searched, skipped = [circle(query, radius, RED)], [], []
    for leaf in leaves:
        (x0, y0), (x1, y1) = low, high = leaf.min(axis=0), leaf.max(axis=0)
        is_near = np.linalg.norm(np.clip(query, low, high) - query) <= radius
        (searched if is_near else skipped).extend(leaf)
        edge = {"color": BLUE if is_near else GREY, "width": 1}
        shapes.append({"type": "rect", "x0": x0, "y0": y0, "x1": x1, "y1": y1, "line": edge})
    named = "a query, and a circle round its 8 nearest"
    return plane(
        [
            dots(searched, "searched", BLUE, 5),
            dots(skipped, "skipped", GREY, 5),
            dots([query], named, RED, 9),
        ],
        shapes=shapes,
    )


def figures():
    """The charts by the names of their files."""
    drawings = shifted_distance, vote, horizon, novel_share, refinement, discovery, boxes
    return {f"{draw.__name__.replace('_', '-')}.svg": draw(np.random.default_rng(1)) for draw in drawings}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        firstsight.demo(folder)
        with offline_page(Path(folder) / "trends/report.html") as page:  # it has Plotly, for the sketches too
            page.set_viewport_size({"width": 1280, "height": 590})
            page.screenshot(path=FOLDER / "report.png")
            page.locator("#detail").screenshot(path=FOLDER / "story.png")
            for name, figure in figures().items():
                export = (
                    "(text) => Plotly.toImage(JSON.parse(text), {format: 'svg', width: 640, height: 280})"
                )
                url = page.evaluate(export, to_json_plotly(figure))
                (FOLDER / name).write_text(unquote(url.partition(",")[2]) + "\n", encoding="utf-8")
