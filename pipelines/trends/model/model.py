"""A trend model, and its dataset."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from firstsight.pipelines.trends.model.calibration import Calibration
from firstsight.pipelines.trends.model.momentum import Momentum
from firstsight.pipelines.trends.model.signals import PaperSignalConfig, SignalConfig
from firstsight.pipelines.trends.model.voter import Hyperparameters, ReferenceLibrary
from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.schemas.trends import MODEL
from firstsight.storage.store.inputs import DatasetLike, Input

_DESIGN = ("window", "history", "gamma", "mix", "persistence", "warm_up", "mild", "modest")
_RULES = ("bin_seconds", "threshold", "cooldown")


@dataclass(frozen=True)
class TrendModel:
    """All that a scan needs. `topics` and `onsets` are those of the references."""

    recipe: SignalConfig
    voter: ReferenceLibrary
    calibration: Calibration
    topics: NDArray[Any]
    onsets: NDArray[np.datetime64]
    bin_seconds: int
    threshold: float
    cooldown: int

    def dataset(self, **values: Any) -> xr.Dataset:
        """The model, with more variables for people to read."""
        voter, momentum = self.voter, self.voter.momentum
        names, weights = zip(*voter.design.channels, strict=True)
        values |= {
            "reference": voter.references,
            "label": voter.labels,
            "topic": self.topics,
            "onset": self.onsets.astype("M8[s]").astype("M8[ns]"),
            "channel": np.array(names, object),
            "weight": np.array(weights),
        }
        if momentum:
            signals = np.array(momentum.names, object)
            values |= {"signal": signals, "knot_position": momentum.knots, "knot_value": momentum.values}
        return MODEL.dataset(
            values,
            method="auto" if momentum else "paper",
            **{name: getattr(self, name) for name in _RULES},
            **{name: getattr(voter.design, name) for name in _DESIGN},
            signals=asdict(self.recipe) | {"cycles": list(self.recipe.cycles)},
            calibration=asdict(self.calibration),
        )

    def fingerprint(self) -> str:
        """The same for equal models, whether they come from a store or from memory."""
        return fingerprint(self.dataset())

    @classmethod
    def read(cls, given: DatasetLike) -> Self:
        source = Input(given, MODEL)
        dataset, attrs = source.dataset, source.dataset.attrs
        try:
            signals = attrs["signals"]
            chain = PaperSignalConfig(**signals["chain"]) if signals["chain"] else None
            channels = tuple(
                zip(dataset["channel"].values.tolist(), dataset["weight"].values.tolist(), strict=True)
            )
            design = Hyperparameters(channels, **{name: attrs[name] for name in _DESIGN})
            momentum = None
            if not chain:
                names = tuple(dataset["signal"].values.tolist())
                momentum = Momentum(names, dataset["knot_position"].values, dataset["knot_value"].values)
            return cls(
                SignalConfig(signals["baseline"], signals["unit"], tuple(signals["cycles"]), chain),
                ReferenceLibrary(design, momentum, dataset["reference"].values, dataset["label"].values),
                Calibration(**attrs["calibration"]),
                dataset["topic"].values.astype(object),
                dataset["onset"].values,
                **{name: attrs[name] for name in _RULES},
            )
        except KeyError as error:
            raise InputError(f"{source.name} lacks {error}: make it with `firstsight trends fit`") from None
