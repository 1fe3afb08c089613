"""Each architecture's own preprocessing and pooling, on tiny models with random weights."""

import numpy as np
import pytest
from PIL import Image

from firstsight import InputError, images
from firstsight.pipelines.images.encoders import name_vectors, precision
from firstsight.pipelines.images.encoders.pictures import PictureEncoder, picture_encoder
from firstsight.pipelines.images.encoders.precision import Precision
from firstsight.pipelines.images.encoders.text import embed_texts

pytestmark = pytest.mark.encoders

SIGLIP, MINILM = "google/siglip-base-patch16-224", "sentence-transformers/all-MiniLM-L6-v2"
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT |= {"image_size": 64, "patch_size": 16}
STAGES = {"hidden_sizes": [8, 8, 8, 16], "depths": [1] * 4}

# The configuration, the image processor, and what the model's own classifier takes from its output.
ARCHITECTURES = {
    "ViTMAE": (VIT, "ViT", lambda out: out.last_hidden_state[:, 0]),
    "IJepa": (VIT, "ViT", lambda out: out.last_hidden_state.mean(1)),
    "PoolFormer": (STAGES, "PoolFormer", lambda out: out.last_hidden_state.mean((2, 3))),
    "Segformer": (
        STAGES | {"num_attention_heads": [1] * 4},
        "Segformer",
        lambda out: out.last_hidden_state.mean((2, 3)),
    ),
    "MobileViT": (
        {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3},
        "MobileViT",
        lambda out: out.pooler_output,
    ),
    "EfficientNet": (
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "initializer_range": 0.5},
        "EfficientNet",
        lambda out: out.pooler_output,
    ),
}


def save(folder, architecture, config, processor):
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(getattr(transformers, f"{architecture}Config")(**config))
    processor = getattr(transformers, f"{processor}ImageProcessorPil")()
    for part in (model, processor):
        part.save_pretrained(folder)
    return model.eval(), processor


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_features_are_those_of_the_models_own_steps(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "candidates", list)
    config, processor, pool = ARCHITECTURES[architecture]
    model, processor = save(tmp_path / "model", architecture, config, processor)
    model.config.mask_ratio = 0.0
    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    pictures = list(map(Image.fromarray, pixels))
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.png")
    found = images.ingest(tmp_path / "*.png", encoder=tmp_path / "model", size=64)["feature"].values
    inputs = processor(pictures, do_resize=False, do_center_crop=False, return_tensors="pt")
    expected = pool(model(**inputs)).detach().numpy()
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected[0] - expected[1])


def test_a_model_that_gives_random_features_is_refused(tmp_path, monkeypatch):
    import torch

    model, _ = save(tmp_path, "ViT", VIT, "ViT")
    forward = type(model).forward
    monkeypatch.setattr(
        type(model), "forward", lambda self, pixel_values: forward(self, torch.rand_like(pixel_values))
    )
    with pytest.raises(InputError, match="other features each time"):
        picture_encoder(str(tmp_path), 64)


def test_sixteen_bits_are_used_only_where_they_keep_the_features_and_the_tag(monkeypatch, caplog):
    def encoder(name, *candidates):
        monkeypatch.setattr(precision, "candidates", lambda: candidates)
        return PictureEncoder(name, 112)

    half, pixels = (
        Precision("cpu", "bfloat16"),
        [np.asarray(Image.effect_mandelbrot((112, 112), (-2, -1, 1, 1), 50).convert("RGB"))],
    )
    exact, fast = (
        encoder("facebook/dinov2-small"),
        encoder("facebook/dinov2-small", Precision("absent"), half),
    )
    assert (fast.precision, fast.tag, "Not encoding" in caplog.text) == (half, exact.tag, True)
    [one], [other] = exact.encode(pixels), fast.encode(pixels)
    assert 0.999 < one @ other / np.linalg.norm(one) / np.linalg.norm(other) < 0.999999
    assert encoder("microsoft/resnet-50", half).precision == Precision()


def test_a_picture_that_overflows_float16_is_encoded_in_float32(tmp_path):
    save(tmp_path, "ViT", VIT, "ViT")
    encoder, pixels = PictureEncoder(str(tmp_path), 64), [np.full((64, 64, 3), 200, np.uint8)]
    for layer in encoder.model.modules():
        if type(layer).__name__ == "Linear":
            layer.weight.data *= 1e4
    encoder.precision = Precision()
    exact = encoder.encode(pixels)
    encoder.precision = Precision("cpu", "float16")
    assert np.isnan(encoder._pool(encoder._preprocess(pixels), encoder.precision)[0]).any()
    np.testing.assert_array_equal(encoder.encode(pixels), exact)


def test_the_default_encoder_has_the_tag_that_format_version_1_stored():
    assert picture_encoder("facebook/dinov2-small", 112).tag == "a1d3e5cffdad"


def test_a_paired_models_names_come_from_its_text_tower():
    import torch
    from transformers import AutoModel

    assert name_vectors.paired_text_encoder(f"{SIGLIP} at 224 pixels #0") == SIGLIP
    assert name_vectors.paired_text_encoder("facebook/dinov2-small at 224 pixels #0") is None
    tokens = torch.tensor(
        [[262, 266, 1304, 267, 262, 266, 2783] + [1] * 57]
    )  # "a photo of a cat", padded as in training
    true = AutoModel.from_pretrained(SIGLIP).get_text_features(tokens).pooler_output.detach().numpy()[0]
    assert embed_texts(["Cat", "lawn mower"], SIGLIP)[0] @ true / np.linalg.norm(true) > 0.9999
    with pytest.raises(InputError, match="another version of the text encoder"):
        name_vectors.stored_text_encoder({"text_encoder": SIGLIP}, "model.zarr")


def test_a_text_encoder_that_has_changed_is_refused(world, tmp_path):
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(MINILM, device="cpu")
    encoder.save(str(tmp_path))
    found = images.predict(world.new, images.fit(world.train, text_encoder=str(tmp_path))).compute()
    assert found.attrs["text_encoder_tag"] == name_vectors.vector_origin(None, MINILM)["text_encoder_tag"]
    assert images.search(found, "a lorry").sizes["image"] == 20
    next(encoder.parameters()).data += 0.01
    encoder.save(str(tmp_path))
    with pytest.raises(InputError, match="another version of the text encoder"):
        images.search(found, "a lorry")
