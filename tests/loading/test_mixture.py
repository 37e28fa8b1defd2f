from collections import Counter
from itertools import islice

import pytest
from helpers import SAMPLES, hashes, joined, same
from torch.utils.data import ConcatDataset, Subset

import srdata
from srdata import H5PatchDataset, PatchLoader, SRDataError


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """54 pairs of coffee.png, and 25 of camera.png."""
    folder = tmp_path_factory.mktemp("mixture")
    return [
        srdata.prepare(SAMPLES / f"train/{name}.png", folder / f"{name}.h5", stride=stride).path
        for name, stride in (("coffee", 70), ("camera", 100))
    ]


def indices(loader):
    return joined(loader)[2].tolist()


@pytest.mark.parametrize("length", [1, 20, 54, 100, 20_000])
def test_num_samples_sets_an_epochs_length_and_pairs_come_equally_often(files, length):
    loader = PatchLoader(H5PatchDataset(files[0], with_index=True), 16, True, num_samples=length)
    first, second = indices(loader), indices(loader)
    assert (len(first), len(loader)) == (length, -(-length // 16))
    assert {Counter(first)[index] for index in range(54)} == {length // 54, -(-length // 54)}
    assert first != second


def test_short_epochs_reach_every_pair_when_shuffled(files):
    dataset = H5PatchDataset(files[0], with_index=True)
    loader = PatchLoader(dataset, 16, True, num_samples=20)
    assert len({index for _ in range(20) for index in indices(loader)}) == 54
    assert indices(PatchLoader(dataset, 16, num_samples=60)) == [*range(54), *range(6)]
    assert same(
        joined(PatchLoader(dataset, 9, True, num_samples=54)), joined(PatchLoader(dataset, 9, True))
    )


def test_a_long_epoch_draws_fresh_crops_on_every_rank_and_resumes(files, monkeypatch):
    def make(**options):
        dataset = H5PatchDataset(files, random_crop=True, flips=True)
        twice = Subset(dataset, [*range(79)] * 2)
        return PatchLoader(twice, 16, True, **{"num_samples": 1000, "weights": [1, 4], **options})

    whole = hashes(joined(make())[1])
    assert len(set(whole)) > 995
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    broken, resumed = make(), make()
    list(islice(broken, 5))
    resumed.load_state_dict(broken.state_dict())
    assert hashes(joined(resumed)[1]) == whole[1::2][80:]
    for other in (
        {"num_samples": 999},
        {"weights": [1, 3]},
        {"num_samples": None, "weights": None},
    ):
        with pytest.raises(SRDataError, match=r"saved with num_samples_by_file=\[200, 800\]"):
            make(**other).load_state_dict(broken.state_dict())


def test_weights_give_each_file_its_share_throughout_the_epoch(files):
    dataset = H5PatchDataset(files, with_index=True)
    for view in (dataset, Subset(dataset, range(78, 30, -1))):
        from_camera = [
            i >= 54 for i in indices(PatchLoader(view, 16, True, num_samples=4000, weights=[1, 3]))
        ]
        assert sum(from_camera) == 3000
        assert sum(from_camera[:400]) == pytest.approx(300, abs=30)
    assert sum(i >= 54 for i in indices(PatchLoader(dataset, 16, True, weights=[3, 1]))) == 20
    assert min(indices(PatchLoader(dataset, 16, True, weights=[0, 1]))) == 54


def test_weights_go_by_the_members_of_a_concatenation():
    chained = ConcatDataset([[(0, 0)] * 90, [(1, 1)] * 10])
    assert joined(PatchLoader(chained, 16, True, weights=[1, 3]))[0].sum() == 75


def test_weights_follow_the_order_in_which_shards_were_given(images):
    shards = [srdata.prepare(images, shard=(index, 2)).path for index in (1, 0)]
    whole = H5PatchDataset(shards, with_index=True)
    for dataset in (whole, whole.split(0.75)[0]):
        served = indices(PatchLoader(dataset, 16, True, num_samples=100, weights=[4, 1]))
        assert sum(dataset.locate(index).source >= "img02.png" for index in served) == 80


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1]}, "2 files, and weights has 1 number"),
        ({"weights": [0, 0]}, "not all zero"),
        ({"weights": [1, -1]}, "Each of weights must be"),
        ({"weights": [1, 1e-6]}, r"weights\[1\] is too small"),
        ({"num_samples": 0}, "num_samples must be"),
    ],
)
def test_a_mixture_that_cannot_be_served_is_refused(files, options, message):
    with pytest.raises(SRDataError, match=message):
        PatchLoader(H5PatchDataset(files), **options)


def test_a_weight_for_a_file_with_no_pairs_is_refused(files):
    with pytest.raises(SRDataError, match=r"weights\[1\].*no pairs from that file"):
        PatchLoader(Subset(H5PatchDataset(files), range(54)), weights=[1, 1])
