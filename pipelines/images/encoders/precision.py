"""How a picture model runs: on a GPU if there is one, and in 16 bits if that keeps its features."""

import logging
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from firstsight.pipelines.images.arrays import Array, unit

log = logging.getLogger(__name__)

# Features should keep a cosine of 0.999 to float32. At 224 pixels, the worst of 300 CIFAR pictures has about
# three times the probes' error.
_MIN_PROBE_COSINE = 0.9997

# A GPU runs one pass at a time anyway. Without this, it would need the memory of one for each core.
_on_gpu = threading.Lock()


@dataclass(frozen=True)
class Precision:
    """A device of PyTorch, and the type of its matrix products. Sums and norms stay in float32."""

    device: str = "cpu"
    dtype: str = "float32"

    def run(self, forward: Callable[..., Any], pixel_values: Any) -> Any:
        import torch

        torch.set_num_threads(1)  # Dask supplies the parallelism
        mixed = torch.autocast(self.device, getattr(torch, self.dtype), enabled=self.dtype != "float32")
        with torch.inference_mode(), mixed, nullcontext() if self.device == "cpu" else _on_gpu:
            return forward(pixel_values=pixel_values.to(self.device))


def candidates() -> list[Precision]:
    """What this machine has that is faster than float32 on the processor, the fastest first."""
    import torch

    on_gpu = [Precision("cuda", "float16"), Precision("cuda")] if torch.cuda.is_available() else []
    # Without its own instructions, bfloat16 is emulated and slower than float32.
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return on_gpu + [Precision("cpu", "bfloat16")] * has_bfloat16


def fastest_precision(model: Any, probe: Callable[[Precision], Array], exact: Array) -> Precision:
    """The first candidate at which `probe` gives the `exact` features. The model is left on its device."""
    _keep_first_convolution_exact(model)
    for precision in candidates():
        try:
            model.to(precision.device)
            cosines = (unit(probe(precision)) * unit(exact)).sum(axis=1)
        except RuntimeError as error:  # such as a GPU that is full, or too old for this build of PyTorch
            log.warning("Not encoding in %s on %s: %s", precision.dtype, precision.device, error)
            continue
        if cosines.min() >= _MIN_PROBE_COSINE:
            if precision.device != "cpu":
                log.info("Encoding on a GPU, in %s", precision.dtype)
            return precision
    model.to("cpu")
    return Precision()


def _keep_first_convolution_exact(model: Any) -> None:
    """It takes little of the time, and rounding it causes half of DINOv2's error in bfloat16."""
    import torch

    def exactly(forward: Callable[[Any], Any], pixels: Any) -> Any:
        with torch.autocast(pixels.device.type, enabled=False):
            return forward(pixels.float())

    for layer in [module for module in model.modules() if isinstance(module, torch.nn.Conv2d)][:1]:
        layer.forward = partial(exactly, layer.forward)
