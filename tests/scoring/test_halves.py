import shutil
from pathlib import Path

import pytest
import torch
from helpers import photo, put_image, python
from torch.utils.data import Subset

import srdata
from srdata import H5EvalDataset, H5PatchDataset, SRDataError, SRDataWarning
from srdata.store.open import open_reader


def folder_of(half, images):
    """Copy the images that a half's pairs come from."""
    Path("half").mkdir()
    for name in {half.locate(index).source for index in range(len(half))}:
        shutil.copy(Path(images, name), "half")
    return "half"


def scores(*arguments, **options):
    rows = srdata.evaluate(*arguments, **options)
    each = [(row, score) for row in rows for score in row.per_image]
    assert len({(row.scale, row.method, score.image) for row, score in each}) == len(each)
    return {(row.scale, row.method, score.image): score.psnr for row, score in each}


def sharpen(batch):
    return 1.5 * batch - 0.5 * torch.nn.functional.avg_pool2d(batch, 3, 1, 1)


@pytest.mark.parametrize(
    "recipe",
    [
        {"preset": "srcnn", "label_border": 6, "with_aug": True},
        {"preset": "fsrcnn", "aug_factors": [0.7, 1]},
        {"preset": "edsr", "patch_size": 12},
        {"preset": "vdsr", "scale": [2, 3]},
    ],
)
def test_a_half_of_patches_scores_as_the_folder_of_its_sources(images, recipe):
    half = H5PatchDataset(srdata.prepare(images, **recipe).path, flips=True).split(0.5)[1]
    expected = scores(folder_of(half, images), sharpen, scale=recipe.get("scale", 3))
    assert scores(half, sharpen) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("layout", ["compact", "classic"])
def test_the_halves_of_an_eval_file_share_its_scores_between_them(images, layout):
    path = srdata.prepare(images, eval=True, layout=layout).path
    first, rest = H5EvalDataset(path).split(0.75)
    assert (len(scores(first)), len(scores(rest))) == (3, 1)
    assert scores(first) | scores(rest) == scores(H5EvalDataset(path)) == scores(path)


def test_sets_get_distinct_names(patch_file, eval_file):
    sets = [*H5PatchDataset(patch_file).split(0.5), H5EvalDataset(eval_file)]
    names = [row.dataset for row in srdata.evaluate(sets)]
    assert names == ["patches (2 of 4) #1", "patches (2 of 4) #2", "eval"]


def test_joined_files_are_scored_at_each_scale_without_sources_that_gave_no_pair(images):
    shutil.copytree(images, "more")
    put_image("more/tiny.png", photo(24, 24))
    files = [srdata.prepare("more", scale=scale).path for scale in (3, 2)]
    assert scores(H5PatchDataset(files)) == scores(images, scale=[2, 3])
    with pytest.raises(SRDataError, match="built at scale 2, 3, not 4"):
        srdata.evaluate(H5PatchDataset(files), scale=4)


@pytest.mark.filterwarnings("ignore:.*not exact bicubic")
def test_a_live_chain_is_frozen_as_in_an_eval_file(images):
    recipe = {"preset": "realesrgan", "scale": 2}
    live = srdata.prepare(images, patch_size=12, stride=12, **recipe).path
    frozen = srdata.prepare(images, eval=True, **recipe).path
    assert scores(H5PatchDataset(live, seed=5)) == pytest.approx(scores(frozen), abs=1e-6)


def test_what_would_change_the_score_is_named(images, patch_file, eval_file):
    shrunk = srdata.prepare(images, aug_factors=[0.9]).path
    for dataset, words in (
        (H5PatchDataset(patch_file, lambda lr, hr: (lr / 2, hr)), "without its transform"),
        (H5EvalDataset(eval_file, crop=30), "without its transform, crop"),
        (H5PatchDataset(patch_file, degrade="jpeg"), "not exact bicubic"),
        (H5PatchDataset(shrunk), "shrunk by 0.9"),
    ):
        with pytest.warns(SRDataWarning, match=words):
            srdata.evaluate(dataset)


def test_what_cannot_be_scored_is_refused(images, patch_file):
    with pytest.raises(SRDataError, match="no planes for scoring whole images"):
        srdata.evaluate(H5PatchDataset(srdata.prepare(images, layout="classic").path))
    with pytest.raises(SRDataError, match=r"a half from their `split`, not .*Subset"):
        srdata.evaluate(Subset(H5PatchDataset(patch_file), [0]))
    with pytest.raises(SRDataError, match="Give them to `prepare`"):
        srdata.evaluate(H5PatchDataset(patch_file), include="img00*")
    contents = bytearray(patch_file.read_bytes())
    contents[open_reader(patch_file).planes.source_offsets()[1]] ^= 1
    Path("damaged.h5").write_bytes(contents)
    with pytest.raises(SRDataError, match=r"img01\.png fails its checksum"):
        srdata.evaluate(H5PatchDataset("damaged.h5"))


def test_scoring_a_path_does_not_import_torch(eval_file):
    code = "import srdata, sys; srdata.evaluate(sys.argv[1]); print('torch' in sys.modules)"
    assert python(code, eval_file).strip() == "False"
