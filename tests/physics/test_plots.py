"""The plots: their bins, their errors, their labels and their files."""

from pathlib import Path

import matplotlib
import numpy as np
import pytest
import scipy.stats
from event_files import CLIC
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tf_examples import UsageError
from tf_examples.models.physics.schemas import SCHEMAS
from tf_examples.tasks.particle_flow.comparison import compare
from tf_examples.tasks.particle_flow.events.jets import JetDefinition, jets_of_particles
from tf_examples.tasks.particle_flow.events.synthetic import SyntheticEvents
from tf_examples.tasks.particle_flow.metrics import jet_resolution
from tf_examples.tasks.particle_flow.plots import bins, draw_plots
from tf_examples.tasks.particle_flow.plots.canvas import Canvas
from tf_examples.tasks.particle_flow.plots.caption import Caption
from tf_examples.tasks.particle_flow.plots.marks import binomial_shares
from tf_examples.tasks.particle_flow.plots.responses import response_plots

JETS = JetDefinition("antikt", 0.4, 3)
CAPTION = Caption(CLIC, (r"my $\sample$ <1>",), JETS)


def comparison_of(count, finds_particles=True, scale=1):
    events = SyntheticEvents(np.full(count, 20), CLIC, seed=0).read(np.arange(count))
    for event in events:
        for key in ("truth", "baseline"):
            event[key][:, [2, 6]] *= scale
        event["model"] = event["baseline"] * finds_particles
        event["probabilities"] = np.eye(6)[event["model"][:, 0].astype(int)]
        event |= {"genjets": jets_of_particles(event["truth"], JETS), "genmet": 7, "pileup": np.linspace(0, 1, 20)}
    return compare(events, JETS)


@given(st.lists(st.floats(0.5, 7000), max_size=40), st.integers(1, 30), st.booleans())
def test_bins_cover_the_data_and_none_is_sparse(values, repeats, log):
    values = np.repeat(values, repeats) if log else np.log(np.repeat(values, repeats)) - 4
    edges = bins.point_edges([values], log)
    assert np.all(np.diff(edges) > 0)
    assert np.all((values >= edges[0] - 1e-9) & (values <= edges[-1] + 1e-9))
    if log:
        assert bins.bin_counts(values, edges).min() >= min(len(values), bins.LEAST_PER_POINT)
    else:
        np.testing.assert_array_equal(edges, -edges[::-1])


def test_shares_have_clopper_pearson_errors():
    for passed, total in ((1, 1), (0, 7), (30, 100)):
        ((share, down, up),) = binomial_shares(np.array([passed]), np.array([total]))
        expected = scipy.stats.binomtest(passed, total).proportion_ci(0.68269)
        assert (share - down, share + up) == pytest.approx(tuple(expected), abs=1e-5)
    assert np.isnan(binomial_shares(np.zeros(1), np.zeros(1))).all()


@pytest.mark.parametrize(
    ("schema", "samples", "name", "status", "details"),
    [
        ("clic", ("clic_fastsim_qq_pf",), "CLIC-like", "Fast simulation, not official", r"\mathrm{q\bar{q}}$, 1,200"),
        ("cms_v3", ("cms_pf_qcd",), "CMS", "Simulation, not official", "QCD + pileup, 1,200"),
        ("cms_v3", ("cms_pf_qcd_nopu",), "CMS", "Simulation, not official", "QCD, 1,200"),
        ("cld_hits", ("cld_edm_zz_hits",), "CLD", "Simulation, not official", "ZZ (hits), 1,200"),
        ("clic", ("a", "b"), "CLIC", "Simulation, not official", "2 samples, 1,200"),
        ("cms", ("synthetic",), "Synthetic", "Random numbers, no physics", "1,200"),
    ],
)
def test_the_heading_says_what_the_events_are(schema, samples, name, status, details):
    heading = Caption(SCHEMAS[schema], samples, JETS).heading(1200)
    assert (heading.name, heading.status) == (name, status)
    assert heading.details.endswith(f"{details} events")


@pytest.mark.slow
def test_a_plot_shows_the_score_reaches_the_hardest_jet_and_leaves_the_style_alone():
    comparison = comparison_of(20, scale=300)
    style = dict(matplotlib.rcParams.copy().items()) | {"backend": None}
    png, pdf = draw_plots(comparison, CAPTION, Path("plots"), ["jet_response"])
    assert dict(matplotlib.rcParams.copy().items()) | {"backend": None} == style
    assert Image.open(png).width > 900 and pdf.read_bytes().startswith(b"%PDF")

    def axes_of(name):
        canvas = Canvas(CAPTION.heading(20))
        response_plots(comparison, CAPTION)[name](canvas)
        return canvas.figure.axes[0]

    axes = axes_of("jet_response")
    assert axes.get_yscale() == "log" and "$R$ = 0.4" in axes.texts[0].get_text()
    assert f"{jet_resolution(comparison).value:.3f}(" in axes.get_legend().get_texts()[0].get_text()
    _, hardest = axes_of("jet_resolution_vs_pt").get_xlim()
    assert hardest == pytest.approx(comparison.jet_pairs("truth", "model").true.max()) and hardest > 3000
    with pytest.raises(UsageError, match=r"no plot of these events is called jet_respons;.*jet_response"):
        draw_plots(comparison, CAPTION, Path("plots"), ["jet_respons"])


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize(("count", "finds_particles"), [(1, False), (60, True)])
def test_every_plot_is_drawn_even_of_one_event_and_no_particles(count, finds_particles):
    files = draw_plots(comparison_of(count, finds_particles), CAPTION, Path("plots"))
    assert sorted(files) == sorted(Path("plots").iterdir())
    assert {"class_roc", "pileup_share", "gen_jet_purity_vs_eta", "confusion_baseline"} < {file.stem for file in files}
    assert all(np.asarray(Image.open(file)).std() > 0 for file in files if file.suffix == ".png")
