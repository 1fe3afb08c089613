"""Both jobs on generated dumps, through their flows."""

import os
from typing import Any

from firstsight.flows import images, trends
from firstsight.pipelines.images import demo as images_demo
from firstsight.pipelines.runtime.run_folder import claim_demo_folder
from firstsight.pipelines.runtime.settings import Settings
from firstsight.pipelines.trends import demo as trends_demo


def demo(out: str | os.PathLike[str], **options: Any) -> str:
    """Generate dumps in the folder `out`, run both jobs on them, and say what they found."""
    Settings.parse(options)
    root = claim_demo_folder(out)

    posts, folder = trends_demo.generate(f"{root}/dumps/posts"), f"{root}/trends"
    settings: dict[str, Any] = {"topics": "words", "bin": trends_demo.BUCKET, "fit_until": posts.new_day}
    settings |= trends_demo.FIT | options
    trends.run([posts.history, posts.new], posts.onsets, out=folder, **settings)
    features = images_demo.generate(f"{root}/dumps/images")
    images.run(
        features.train, features.new, features.words, f"{root}/images", unseen=features.unseen, **options
    )

    return (
        f"All the data is generated, in {root}/dumps: these figures say nothing about real data.\n\n"
        f"Trends\n{trends_demo.findings(folder, posts)}\n\n"
        f"Images\n{images_demo.findings(f'{root}/images')}\n\n"
        f"Open {root}/images/report.html\nOpen {folder}/report.html"
    )
