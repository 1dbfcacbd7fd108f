from unittest.mock import patch

import numpy as np

from cineloop.batches.worker import Worker
from cineloop.dataset.reader import Dataset
from cineloop.tasks.stills import load_pool
from tests.builders import build_dataset


def test_a_pool_keeps_to_its_gigabytes_and_still_meets_every_image(tmp_path):
    dataset = build_dataset(tmp_path, 6)
    images = dataset.stills()["image"]
    with patch.object(Dataset, "pixels", autospec=True, side_effect=Dataset.pixels) as pixels:
        pool = load_pool(dataset, dataset.stills(), Worker(), gigabytes=4.5 * 112**2 / 2**30)
        for step in range(30):
            pool.advance(step, 30)
    asked = [list(call.args[1]) for call in pixels.call_args_list]
    assert max(map(len, asked)) <= 4
    assert set(np.concatenate(asked)) == set(images)
