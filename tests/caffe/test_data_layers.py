"""An image file goes through `transform_param`, as Caffe's DataTransformer defines it. An array does not."""

import numpy as np
import pytest
from PIL import Image

import regraft
from tests.caffe.fixtures.nets import layer

PIXELS = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)
CROPPED = PIXELS[1:3, 2:4, ::-1].transpose(2, 0, 1)[None].astype(np.float32)


def run(tmp_path, transform, **options):
    settings = f"transform_param {{ crop_size: 2 {transform} }} image_data_param {{ batch_size: 1 }}"
    (tmp_path / "net.prototxt").write_text(layer("ImageData", "", "x label", settings) + layer("Power", "x", "y"))
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    return regraft.run(tmp_path / "net.prototxt", fetch="y", **{"input": {"x": tmp_path / "a.png"}, **options}).outputs[
        "y"
    ]


def test_an_image_is_cropped_centred_and_scaled(tmp_path):
    got = run(tmp_path, "mean_value: [1, 2, 3] scale: 0.5")
    np.testing.assert_array_equal(got, (CROPPED - np.reshape([1, 2, 3], (3, 1, 1))) / 2)


def test_a_flag_takes_the_place_of_its_own_field_alone(tmp_path):
    np.testing.assert_array_equal(run(tmp_path, "mean_value: 9 scale: 0.5", mean=4), (CROPPED - 4) / 2)


def test_an_array_is_fed_as_it_is(tmp_path):
    np.testing.assert_array_equal(run(tmp_path, "mean_value: 9", input={"x": CROPPED}), CROPPED)


def test_a_mean_file_that_is_missing_is_refused(tmp_path):
    with pytest.raises(regraft.RegraftError, match="not beside the model"):
        run(tmp_path, 'mean_file: "data/mean.binaryproto"')
