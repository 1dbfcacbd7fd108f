import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from cineloop.batches.pool import Pool
from cineloop.batches.sampler import LabelSampler
from cineloop.batches.worker import Worker


@given(st.integers(1, 5), st.integers(0, 100))
def test_the_published_batch_is_exact_at_any_number_of_workers(workers, seed):
    torch.manual_seed(seed)
    labels = torch.cat([torch.arange(5), torch.randint(5, (300,))])
    sampler = LabelSampler(labels, torch.tensor([14.0, 6, 6, 4, 20]))
    rows = torch.cat([sampler.draw(50, Worker(rank, workers)) for rank in range(workers)])
    assert labels[rows].bincount().tolist() == [14, 6, 6, 4, 20]


def test_a_labels_rows_are_drawn_evenly_and_an_absent_label_is_left_out():
    torch.manual_seed(0)
    sampler = LabelSampler(torch.tensor([2, 0, 0, 0, 0]), torch.ones(3))
    shares = torch.cat([sampler.draw(3, Worker()) for _ in range(2000)]).bincount() / 6000
    torch.testing.assert_close(shares, torch.tensor([0.5, 0.125, 0.125, 0.125, 0.125]), atol=0.02, rtol=0)


@given(st.integers(0, 50), st.integers(1, 9))
def test_shards_cover_the_rows_once(total, workers):
    rows = list(range(total))
    assert [row for rank in range(workers) for row in rows[Worker(rank, workers).shard(total)]] == rows


@given(st.integers(1, 60), st.integers(1, 70), st.integers(60, 200))
def test_a_pool_larger_than_memory_is_all_seen(count, capacity, steps):
    pixels = np.arange(count, dtype=np.uint8).reshape(-1, 1, 1)
    pool = Pool(lambda rows: pixels[rows].copy(), count, capacity, torch.device("cpu"))
    address, held = pool.pixels.data_ptr(), set()
    for step in range(steps):
        pool.advance(step, steps)
        held |= set(pool.pixels.flatten().tolist())
    assert held == set(range(count))
    assert len(pool.pixels) <= capacity
    assert pool.pixels.data_ptr() == address
