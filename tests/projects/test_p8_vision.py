import gzip

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from dm02_encoder_element import LayerNorm
from dm_projects.p8_vision import VisionTransformer, split_pictures, to_patches, where_it_looks
from dm_projects.reading_pictures import read_picture, read_pictures


@pytest.mark.parametrize("channels, height, width, patch", [(1, 28, 28, 7), (3, 8, 12, 4), (2, 3, 3, 1)])
def test_patches_by_reshaping_equal_conv2d(channels, height, width, patch):
    pictures, conv = torch.randn(2, channels, height, width), torch.nn.Conv2d(channels, 5, patch, stride=patch)
    ours = F.linear(to_patches(pictures, patch), conv.weight.flatten(1), conv.bias)
    assert torch.allclose(ours, conv(pictures).flatten(2).transpose(1, 2), atol=1e-5)


def test_a_patch_that_does_not_divide_the_picture_is_refused():
    with pytest.raises(ValueError, match="28 x 28 cannot be cut into patches of 5"):
        to_patches(torch.zeros(1, 1, 28, 28), 5)


def test_the_model_equals_the_vit_of_transformers():
    transformers = pytest.importorskip("transformers")
    sizes = dict(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=12, layer_norm_eps=1e-6)
    config = transformers.ViTConfig(image_size=6, patch_size=2, num_labels=4, **sizes)
    theirs = transformers.ViTForImageClassification(config).eval()
    ours = VisionTransformer(4, 3, 6, 2, 2, 8, 12, 2).eval()
    assert len(list(theirs.parameters())) == len(list(ours.parameters()))
    for weight in theirs.parameters():
        weight.data += 0.3 * torch.randn_like(weight)

    def weights_of(model, kinds):
        return [weight for module in model.modules() if isinstance(module, kinds) for weight in module.parameters()]

    their_weights = weights_of(theirs, (torch.nn.Conv2d, torch.nn.Linear)) + weights_of(theirs, torch.nn.LayerNorm)
    their_weights += [theirs.vit.embeddings.cls_token, theirs.vit.embeddings.position_embeddings]
    our_weights = weights_of(ours, torch.nn.Linear) + weights_of(ours, LayerNorm) + [ours.class_token, ours.positions]
    for their_weight, our_weight in zip(their_weights, our_weights):
        our_weight.data = their_weight.data.reshape(our_weight.shape)
    pictures = torch.randn(2, 3, 6, 6)
    assert torch.allclose(ours(pictures), theirs(pictures).logits, atol=1e-5)


def test_the_attention_map_has_each_patch_in_its_own_place():
    model, pictures = VisionTransformer(2, 1, 6, 2, 1, 8, 8, 2), torch.zeros(1, 1, 6, 6)
    model.positions.data.zero_()
    pictures[..., :2, 4:] = torch.rand(2, 2)
    weights = where_it_looks(model, pictures)[1][0]
    assert ((weights - weights[2, 2]).abs() > 1e-6).nonzero().tolist() == [[0, 2]]


@pytest.mark.parametrize(
    "mode, name, kind",
    [(mode, "a.png", "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")]
    + [(mode, "a.JPG", "JPEG") for mode in ("RGB", "L", "CMYK")]
    + [("RGB", "a.png", "JPEG"), ("RGB", "a.jpg", "PNG"), ("RGB", "a.bmp", "BMP"), ("P", "a.gif", "GIF")],
)
def test_a_picture_reads_the_same_however_it_was_saved(tmp_path, mode, name, kind):
    pixels = np.zeros((32, 64), np.uint8)
    pixels[:16] = 255
    Image.fromarray(pixels).convert(mode).save(tmp_path / name, kind)
    assert torch.allclose(read_picture(tmp_path / name, 2), torch.tensor([[1.0, 1], [0, 0]]).expand(3, 2, 2), atol=0.02)


def test_a_folder_for_each_label_is_read_without_its_clutter_and_a_bad_file_is_named(tmp_path):
    for label, shade in (("猫", 255), ("dog", 0)):
        (tmp_path / label).mkdir()
        (tmp_path / label / "Thumbs.db").write_text("x")
        for number in range(5):
            Image.new("L", (9, 5 + number), shade).save(tmp_path / label / f"{number}.png")
    pictures, labels, names, _ = read_pictures(str(tmp_path), 4)
    assert names == ["dog", "猫"] and pictures.mean(dim=(1, 2, 3)).tolist() == labels.tolist() == [0] * 5 + [1] * 5
    (tmp_path / "dog" / "notes.txt").write_text("x")
    with pytest.raises(SystemExit, match="notes.txt: expected a picture"):
        read_pictures(str(tmp_path), 4)


def test_mnists_files_are_read_with_their_own_test_set_and_a_cut_one_is_named(tmp_path):
    for part, count in (("train", 6), ("t10k", 2)):
        for name, array in (("images-idx3", np.full((count, 4, 4), 255)), ("labels-idx1", np.arange(count))):
            data = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(data))
    pictures, labels, _, tests = read_pictures(str(tmp_path), 4)
    assert torch.equal(pictures, torch.ones(8, 1, 4, 4)) and labels.tolist() == [0, 1, 2, 3, 4, 5, 0, 1] and tests == 2
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(data)[:-9])
    with pytest.raises(SystemExit, match="t10k-labels.* is missing or damaged"):
        read_pictures(str(tmp_path), 4)


def test_a_photo_is_turned_upright_by_its_exif_tag(tmp_path):
    pixels = np.zeros((32, 32), np.uint8)
    pixels[:, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left side is the top
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif.tobytes())
    assert read_picture(tmp_path / "a.jpg", 2)[0].round().tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_sixteen_bits_go_from_0_to_1(tmp_path, name):
    Image.fromarray(np.array([[0, 13107], [52428, 65535]], np.uint16)).save(tmp_path / name)
    assert torch.allclose(read_picture(tmp_path / name, 2), torch.tensor([[0, 0.2], [0.8, 1]]).expand(3, 2, 2))


def test_floats_above_1_are_refused(tmp_path):
    Image.fromarray(np.full((2, 2), 300, np.float32)).save(tmp_path / "a.tif")
    with pytest.raises(SystemExit, match="outside 0 to 1"):
        read_picture(tmp_path / "a.tif", 2)


def fill(root, *folders):
    """Six pictures in each folder, with the folder's number as their shade."""
    for shade, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        for number in range(6):
            Image.new("L", (4, 4), shade).save(root / folder / f"{number}.png")
    return str(root)


@pytest.mark.parametrize(
    "parts", [["train", "val"], ["Training", "valid", "test"], ["训练集", "测试集"], ["a_train", "a_test"]]
)
def test_the_last_part_of_a_split_folder_is_the_test_set(tmp_path, parts):
    folders = [f"{part}/{label}" for part in parts for label in ("ant", "bee")]
    pictures, labels, names, tests = read_pictures(fill(tmp_path, *folders), 1)
    assert names == ["ant", "bee"] and tests == 12 and labels.tolist() == ([0] * 6 + [1] * 6) * len(parts)
    assert (255 * pictures[-tests:]).round().unique().tolist() == [len(folders) - 2, len(folders) - 1]


@pytest.mark.parametrize(
    "folders, cause",
    [
        (["train", "test1"], "no folders of labels"),
        (["train/ant", "train/bee", "test"], "test has no folders of labels"),
        (["train/ant", "train/bee", "val/fly"], "fly is a label with no training pictures"),
        (["train/ant", "train/bee", "extra/ant"], "extra is not named train"),
    ],
)
def test_a_part_is_never_read_as_a_label(tmp_path, folders, cause):
    with pytest.raises(SystemExit, match=cause):
        read_pictures(fill(tmp_path, *folders), 1)


def test_a_train_beside_a_bus_is_a_label(tmp_path):
    assert read_pictures(fill(tmp_path, "bus", "train"), 1)[2:] == (["bus", "train"], 0)


@pytest.mark.parametrize("own_tests", [0, 7])
def test_copies_of_a_picture_stay_on_one_side_of_the_split(own_tests):
    originals = torch.arange(120) % 30
    parts = split_pictures(torch.rand(30, 1, 2, 2)[originals], own_tests)
    kinds = [set(originals[part].tolist()) for part in parts]
    assert all(kinds) and sum(map(len, kinds)) == len(set.union(*kinds)) == 30
    assert parts[2] == list(range(113, 120)) if own_tests else sorted(sum(parts, [])) == list(range(120))
