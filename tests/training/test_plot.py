import io
import os
from pathlib import Path

import pytest
from helpers import cli, python
from matplotlib.figure import Figure
from PIL import Image

import srdata
from srdata import SRDataError

HEADER = "epoch,steps,seconds,loss,psnr,bicubic_psnr\n"
SCORED = HEADER + "1,100,2.5,0.004,30.5,30.39\n2,200,5.0,0.002,31.25,30.39\n"


def write_run(folder, text=SCORED):
    os.makedirs(folder)
    Path(folder, "log.csv").write_text(text)
    return folder


@pytest.fixture
def figures(monkeypatch):
    def savefig(figure, *arguments, save=Figure.savefig, **options):
        saved.append(figure)
        save(figure, *arguments, **options)

    saved = []
    monkeypatch.setattr(Figure, "savefig", savefig)
    return saved


def points(axes):
    return [line.get_xydata().tolist() for line in axes.lines]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_runs_are_drawn_together_from_their_logs(figures):
    runs = write_run("x/run"), write_run("y/run", HEADER + "0.5,150,1.0,0.003,,\n")
    assert cli("plot", *runs).stdout == "Wrote curves.png with 2 runs.\n"
    loss, psnr = figures[0].axes
    assert points(loss) == [[[100, 0.004], [200, 0.002]], [[150, 0.003]]]
    assert points(psnr) == [[[100, 30.5], [200, 31.25]], [], [[0, 30.39], [1, 30.39]]]
    assert legend(figures[0]) == [*map(os.path.normpath, runs), "bicubic, 30.39 dB"]
    srdata.plot("y/run/log.csv", x_axis="seconds")
    assert [points(axes) for axes in figures[1].axes] == [[[[1, 0.003]]]]


def test_runs_scored_on_other_images_show_their_own_baselines(figures):
    noisy = HEADER.replace("\n", ",baseline\n") + "1,100,2.5,0.004,28,20.2,input\n"
    srdata.plot([write_run("a"), write_run("b", noisy)])
    assert legend(figures[0])[2:] == ["bicubic, 30.39 dB (a)", "input, 20.20 dB (b)"]


def test_names_stay_text(figures):
    names = ["_first", r"$\nonsense^$"]
    assert srdata.plot([write_run("a"), write_run("b")], "a.pdf", names=names).path == "a.pdf"
    assert legend(figures[0])[:2] == names
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.png", "a.pdf"])
def test_only_an_earlier_plot_is_replaced_without_force(name):
    Path(name).write_text("precious")
    with pytest.raises(SRDataError, match="not an earlier figure"):
        srdata.plot(write_run("run"), name)
    assert Path(name).read_text() == "precious"
    srdata.plot("run", name, force=True)
    assert srdata.plot("run", name).path == name


def test_mistakes_are_named():
    write_run("run"), write_run("young", HEADER), write_run("other", "step,value\n1,2\n")
    write_run("cut", SCORED + "3,300")
    for flags, words in (
        (["absent"], "There is no absent"),
        (["young"], "no rows yet"),
        (["other"], "not a log from `srdata train`"),
        (["cut"], "not a log from `srdata train`"),
        (["run", "-o", "a.jpg"], ".png or .pdf"),
        (["run", "--name", "a", "--name", "b"], "2 names for 1 run"),
    ):
        assert words in cli("plot", *flags).stderr
    assert not list(Path().glob("*.*"))


def test_a_plot_shows_in_a_notebook():
    result = srdata.plot(write_run("run"))
    assert repr(result) == "<Plotted: run>"
    assert Image.open(io.BytesIO(result._repr_png_())).format == "PNG"


@pytest.mark.slow
def test_plotting_imports_neither_torch_nor_pyplot():
    code = "import srdata, sys; srdata.plot(sys.argv[1], 'a.png'); print(*sys.modules)"
    assert not {"torch", "matplotlib.pyplot"} & set(python(code, write_run("run")).split())
