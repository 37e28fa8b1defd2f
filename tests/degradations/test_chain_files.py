import pickle
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import cli

import srdata
from srdata import Degradation, SRDataError, SRDataWarning
from srdata.degradations.chain import BUILT_IN

EXAMPLE = """\
- blur: {sigma: [0.2, 3]}            # a number is fixed; a pair is drawn uniformly
- resize: {factor: [0.5, 1.2]}
- noise: {sigma: [1, 30], p: 0.5}
- jpeg: {quality: [30, 95]}
"""
STEPS = [
    {"blur": {"sigma": [0.2, 3]}},
    {"resize": {"factor": [0.5, 1.2]}},
    {"noise": {"sigma": [1, 30], "p": 0.5}},
    {"jpeg": {"quality": [30, 95]}},
]


def load(text, encoding="utf-8"):
    Path("chain.yaml").write_bytes(text.encode(encoding))
    return Degradation.load("chain.yaml")


def options_file(**changes):
    """The keys and values of Real-ESRGAN's x4 training options."""
    top, train = {"model_type": "RealESRGANModel", "second_blur_prob": 0.8}, {}
    rounds = {
        "": ([0.2, 0.7, 0.1], [0.15, 1.5], 30, 3, 3),
        "2": ([0.3, 0.4, 0.3], [0.3, 1.2], 25, 2.5, 1.5),
    }
    kernels = [f + k for f in ("", "generalized_", "plateau_") for k in ("iso", "aniso")]
    for n, (ways, factors, noise, poisson, blur) in rounds.items():
        top |= {f"resize_prob{n}": ways, f"resize_range{n}": factors, f"jpeg_range{n}": [30, 95]}
        top |= {f"gaussian_noise_prob{n}": 0.5, f"gray_noise_prob{n}": 0.4}
        top |= {f"noise_range{n}": [1, noise], f"poisson_scale_range{n}": [0.05, poisson]}
        train |= {
            f"kernel_list{n}": kernels,
            f"kernel_prob{n}": [0.45, 0.25, 0.12, 0.03, 0.12, 0.03],
        }
        train |= {f"sinc_prob{n}": 0.1, f"blur_sigma{n}": [0.2, blur], f"blur_kernel_size{n}": 21}
        train |= {f"betag_range{n}": [0.5, 4], f"betap_range{n}": [1, 2], "final_sinc_prob": 0.8}
    lines = [f"{key}: {value}" for key, value in (top | changes).items() if value is not None]
    lines += ["datasets:", "  train:", *(f"    {key}: {value}" for key, value in train.items())]
    return "\n".join([*lines, "train: {lr: !!float 1e-4, resume: ~}"])


@pytest.mark.parametrize(
    "text, encoding",
    [
        (EXAMPLE, "utf-8"),
        (EXAMPLE, "utf-8-sig"),
        (EXAMPLE.replace("\n", "\r\n"), "utf-16"),
        ("---\n" + EXAMPLE.replace("[1, 30]", "1:30").replace("0.2", "2e-1"), "utf-8"),
        (EXAMPLE.replace("[30, 95]", "['030', 95.0]"), "utf-8"),
        (EXAMPLE.replace(", p: 0.5}", "}\n  p: 0.5"), "utf-8"),
        (EXAMPLE.replace("{quality: [30, 95]}", "\n    quality:\n    - 30\n    - 95"), "utf-8"),
        (
            EXAMPLE.replace("{sigma: [0.2, 3]}", "{<<: {sigma: [0.2, 3], beta: 2}, beta: 1}"),
            "utf-8",
        ),
    ],
)
def test_a_chain_reads_the_same_however_it_is_typed_and_saved(text, encoding):
    assert load(text, encoding).to_list() == STEPS


@pytest.mark.parametrize(
    "step, message",
    [
        ("- blurr: {sigma: 1}", "`blurr` is no step. The choices are blur, sinc, resize, noise"),
        ("- blur: {sigm: 1}", "`sigm` is no option of blur. The choices are sigma, size"),
        ("- blur: {sigma:1}", "Put a space after each colon"),
        ("- blur: {sigma: 0,5}", "`5` is no option of blur"),
        ("- blur: {sigma: [3, 1]}", r"\[low, high\] in that order, not \[3, 1\]"),
        ("- blur: {sigma: [0,2, 3]}", "a number from 0 to 50, or two"),
        ("- blur: {sigma: 51}", "from 0 to 50"),
        ("- blur: {sigma: nan}", "from 0 to 50"),
        ("- blur: {sigma: true}", "from 0 to 50"),
        ("- blur: {sigma: 1, size: 8}", "an odd number from 1 to 401"),
        ("- blur: {size: 7}", "blur needs a sigma"),
        ("- blur: 2", "as in `blur: {sigma: 2}`"),
        ("- blur: {sigma: 1, sigma: 2}", "`sigma` is given twice"),
        ("- {blur: {sigma: 1}, jpeg: {quality: 9}}", "one name, and this has blur, jpeg"),
        ("- jpeg: {quality: 0.9}", "a whole number from 1 to 100"),
        ("- noise: {sigma: 1, p: 50}", "probability from 0 to 1, not 50"),
        ("- {noise: {sigma: 1, p: 1}, p: 1}", "two p"),
        ("- resize: {factor: 5}", "from 0.01 to 4"),
        ("- resize: {factor: 1, method: hamming}", "matlab, area, bilinear, bicubic"),
        ("- sharpen", "must be the chain's first step"),
        ("- one_of: [{round: {p: 0.7}}, {round: {p: 0.7}}]", "add up to 1.4"),
        ("- one_of: [{round: {p: 1}}, round]", "leave nothing for its other steps"),
        ("- blur: {sigma: 2, anisotropic: 1}", "give sigma2 and angle"),
        ("- blur: {sigma: 2, angle: 30}", "only if it has a sigma2"),
        ("- one_of: []", "expected a list of steps"),
        ("- " + "all_of: [{" * 6 + "round" + "}]" * 6, "may nest 5 deep"),
        ("\t- round", "indent with spaces"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_the_choices(step, message):
    with pytest.raises(SRDataError, match=rf"chain\.yaml, line 3: .*{message}"):
        load(f"# Mine.\n- round: {{}}\n{step}\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text, message",
    [
        ("", "expected a list of steps"),
        ("blur: {sigma: 1}", "expected a list of steps"),
        ("- round\n" * 101, "may have 100 steps, and this has 101"),
        ("#" * 100_001, "over the 100,000 bytes"),
        ("[" * 5000, "nested too deeply"),
        ("&a [*a]", "too much for a chain"),
        ("- &0 [x]\n" + "".join(f"- &{n + 1} [*{n}, *{n}, *{n}]\n" for n in range(20)), "too much"),
        ("# café\n- round", "Save it as UTF-8"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_is_no_chain_or_past_a_limit_is_refused(text, message):
    with pytest.raises(SRDataError, match=rf"chain\.yaml.*{message}"):
        load(text, "cp1252")


def test_a_list_in_python_is_checked_like_a_file():
    with pytest.raises(SRDataError, match="Step 2 of the chain: jpeg's quality takes"):
        Degradation([{"blur": {"sigma": np.array([0.5, 2])}}, {"jpeg": {"quality": 0}}])
    with pytest.raises(SRDataError, match=r"call Degradation.load\('mild'\)"):
        Degradation("mild")


def test_any_draws_are_a_chain_that_draws_them_again():
    chain = Degradation.load("realesrgan")
    for index in range(100):
        assert Degradation(chain.draws(0, index)).draws() == chain.draws(0, index)


def test_an_unknown_name_lists_the_built_in_chains():
    result = cli("prepare", "--degrade", "real-esrgan")
    assert result.exit_code == 2
    assert "realesrgan, bsrgan, realbasicvsr, mild, denoise, jpeg" in result.output


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_chain_survives_being_printed_listed_and_pickled(name):
    chain = Degradation.load(name)
    assert load(str(chain)) == Degradation(chain.to_list()) == chain
    assert pickle.loads(pickle.dumps(chain)).draws(5) == chain.draws(5)


def test_the_authors_options_give_the_built_in_chain():
    built_in = Degradation.load("realesrgan")
    assert load(options_file()) == load(options_file(gt_usm=False)) == built_in
    sharpened = load(options_file(l1_gt_usm=True, gan_gt_usm=False))
    assert sharpened.to_list() == [{"sharpen": {}}, *built_in.to_list()]
    assert {"jpeg": {"quality": [60, 70]}} in load(options_file(jpeg_range=[60, 70])).to_list()


def test_a_mistake_in_an_options_file_names_its_key():
    with pytest.raises(SRDataError, match=r"line \d+: noise_range2 takes a number from 0 to 255"):
        load(options_file(noise_range2=[1, 300]))
    with pytest.raises(SRDataError, match="resize_prob takes 3 weights"):
        load(options_file(resize_prob=[0.5, 0.5]))
    with pytest.raises(SRDataError, match="has no `jpeg_range`"):
        load(options_file(jpeg_range=None))
    with pytest.raises(SRDataError, match="turns its degradations off"):
        load(options_file(high_order_degradation=False))
    with pytest.raises(SRDataError, match="no settings for degradations"):
        load("model_type: SRModel\nscale: 2")
    with pytest.raises(SRDataError, match=r"line \d+: final_sinc_prob is 0.8 here, and 0.1 at"):
        load(options_file(final_sinc_prob=0.1))


def drawn(chain, count=300):
    return [next(iter(step.items())) for index in range(count) for step in chain.draws(0, index)]


def all_settings():
    top = yaml.safe_load(options_file())
    kernels = top.pop("datasets")["train"]
    return {key: top[key] for key in top if key not in ("train", "model_type")}, kernels


@pytest.mark.parametrize("dialect", ["nested", "apart", "repeated", "toml"])
def test_the_keys_count_in_any_section_but_one_for_validation(dialect):
    rounds, kernels = all_settings()
    others = {"network": {"kernel_size": 3, "scale": 1}, "val_1": {"jpeg_range": [1, 2]}}
    text = {
        "nested": yaml.dump({"degradation": rounds, "data": [{"params": kernels}], **others}),
        "apart": yaml.dump({**rounds, "kernel_info": kernels}),
        "repeated": options_file() + "\npath:\n  resume: 1\n  resume: 2\nsecond_blur_prob: .80",
        "toml": "[degradations]\n" + "\n".join(f"{k} = {v}" for k, v in (rounds | kernels).items()),
    }[dialect]
    path = Path("a.toml" if dialect == "toml" else "a.yml")
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_text(text, encoding)
        chain = Degradation.load(path)
        assert chain == Degradation.load("realesrgan") and chain.scale is None


def test_switches_sizes_and_methods_are_honoured():
    switches = {"blur_prob": 0, "blur_prob2": 0, "second_blur_prob": None, "jpeg_prob": 0}
    methods = {"resize_mode_list3": ["nearest-exact", "bicubic"], "resize_mode_prob3": [3, 1]}
    kept = {"resize_prob": [0, 0, 1], "resize_prob2": [0, 0, 1], "resize_mode_list": []}
    steps = drawn(load(options_file(**switches, **methods, **kept, final_kernel_range=[3, 5])))
    names = Counter(name for name, _ in steps)
    assert (names["blur"], names["jpeg"], names["resize"]) == (0, 300, 300)
    assert {values["size"] for name, values in steps if name == "sinc"} == {3, 5}
    used = Counter(values.get("method", "matlab") for name, values in steps if name == "resize")
    assert used == pytest.approx({"nearest": 225, "matlab": 75}, abs=25)


def test_a_second_round_or_all_damage_may_be_left_out():
    steps = drawn(load(options_file(second_order_prob=0, no_degradation_prob=0.5)))
    names = Counter(name for name, _ in steps)
    assert names["jpeg"] == 2 * (names["noise"] + names["poisson"]) == pytest.approx(300, abs=50)
    sizes = {values["size"] for name, values in steps if name == "blur"}
    assert sizes == set(range(3, 21, 2))


@pytest.mark.parametrize("key", ["lq_usm", "thicklines_prob", "resize_back", "motion_blur"])
def test_damage_that_cannot_be_done_is_refused_unless_it_is_off(key):
    assert load(options_file(**{key: False})) == load(options_file(**{key: 0.0}))
    with pytest.raises(SRDataError, match=rf"line \d+: srdata cannot follow {key}"):
        load(options_file(**{key: 1}))


def test_a_files_scale_is_the_default_and_a_conflict_is_named():
    load(options_file(scale=2))
    assert "x2" in cli("prepare", "--degrade", "chain.yaml", "--dry-run").output
    with pytest.warns(SRDataWarning, match="has scale 2, but .* at x4"):
        path = srdata.prepare(degrade="chain.yaml", scale=4, preset="edsr").path
    with pytest.warns(SRDataWarning, match="has scale 2, but .* at x4"):
        srdata.H5PatchDataset(path, degrade="chain.yaml")


def test_a_shuffle_takes_every_order_that_keeps_its_resizes_in_theirs():
    members = [{"resize": {"factor": 0.5}}, {"resize": {"factor": 2}}, "round", *STEPS[3:]]
    chain = Degradation([{"shuffle": members}])
    draws = [chain.draws(0, index) for index in range(1200)]
    orders = Counter(tuple(next(iter(step)) for step in steps) for steps in draws)
    assert len(orders) == 12 and min(orders.values()) > 70
    assert {tuple(s["resize"]["factor"] for s in d if "resize" in s) for d in draws} == {(0.5, 2)}


@pytest.mark.slow
def test_the_built_in_chain_draws_with_the_papers_probabilities():
    chain, seen, total = Degradation.load("realesrgan"), Counter(), 10_000
    for index in range(total):
        draws = [next(iter(step.items())) for step in chain.draws(0, index)]
        (kind, blur), (_, resize), (noise, values), (_, jpeg) = draws[:4]
        beta = blur.get("beta", 1)
        family = blur.get("shape", "gaussian" if beta == 1 else "generalised")
        seen.update(
            [kind if kind == "sinc" else (family, "angle" in blur), noise, resize["method"]]
        )
        seen.update([("factor", np.sign(resize["factor"] - 1)), ("beta", np.sign(beta - 1))])
        seen.update([("grey", "grey" in values), ("side", blur.get("size", 21))])
        seen.update([("quality", jpeg["quality"] // 32), ("last", draws[-2][0] == "jpeg")])
        seen["second blur"] += draws[4][0] != "resize"
    expected = {
        **{"sinc": 0.1, ("gaussian", False): 0.405, ("gaussian", True): 0.225},
        **{("generalised", False): 0.108, ("plateau", True): 0.027, ("beta", -1): 0.0675},
        **{("factor", 1): 0.2, ("factor", -1): 0.7, "area": 1 / 3, "poisson": 0.5},
        **{("grey", True): 0.4, ("side", 7): 1 / 8, ("side", 21): 1 / 8, ("quality", 1): 32 / 66},
        **{"second blur": 0.8, ("last", True): 0.5},
    }
    assert {key: seen[key] / total for key in expected} == pytest.approx(expected, abs=0.015)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    with pytest.raises(SRDataError, match="`degrade` extra"):
        Degradation.load("mild")
