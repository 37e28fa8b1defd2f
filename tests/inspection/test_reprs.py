import os
import re
import shutil
from pathlib import Path

import srdata


def test_each_result_is_one_short_line(images):
    prepared = srdata.prepare(images / "img02.png", "a.h5")  # 60x60 holds 2x2 patches.
    dataset, facts = srdata.H5PatchDataset("a.h5"), "srcnn x3, 4 pairs from 1 image, compact layout"
    for result, pattern in (
        (prepared, rf"<Prepared 'a.h5': {facts}, [\d.]+ kB>"),
        (srdata.info("a.h5"), rf"<Info 'a.h5': {facts}, [\d.]+ kB>"),
        (srdata.verify("a.h5"), "<Verified 'a.h5': ok, 4 pairs>"),
        (srdata.export("a.h5", "b.h5"), r"<Exported 'b.h5': 4 pairs as classic, [\d.]+ kB>"),
        (srdata.preview("a.h5", "a.png"), "<Previewed 'a.png': 4 pairs>"),
        (srdata.check(dataset), r"<Checked 4 samples: LR \(1, 33, 33\), .* to 0.\d{1,3}>"),
        (srdata.PatchLoader(dataset, 3, True), "<PatchLoader of 4 pairs: batches of 3, shuffled>"),
    ):
        assert re.fullmatch(pattern, repr(result))


def test_a_repr_does_not_hide_bad_news(images):
    assert repr(srdata.prepare(images, dry_run=True)).endswith(", dry run>")
    assert repr(srdata.verify("absent.h5")).startswith("<Verified 'absent.h5': 1 problem: ")
    shutil.copy(images / "img00.png", "test.png")
    assert repr(srdata.audit(images, against="test.png")) == "<Audited 4 images: not ok, leaks: 1>"


def test_a_preview_shows_in_a_notebook(patch_file):
    result = srdata.preview(patch_file, "sheet.png", count=1)
    assert result._repr_png_() == Path("sheet.png").read_bytes()
    os.remove("sheet.png")
    assert result._repr_png_() is None
