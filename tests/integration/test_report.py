"""Tests the report and the models of a sweep with injected biases and markup in class names."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import mlflow
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.special import softmax

from data_prep.datasets.dataset import prepare_dataset
from data_prep.readers.folders import ClassDirectories
from orchestrator.cli.main import main
from orchestrator.tracking.results_directory import ResultsDirectory, build_sqlite_uri
from orchestrator.tracking.run_store import RunStore
from tests.builders import read_csv_rows, write_class_directories
from tests.commands import (
    fetch_url,
    find_free_port,
    read_trial_rows,
    start_command,
    terminate_on_exit,
    wait_for_exit,
    wait_until,
)

CLASS_NAMES = ["<script>", "=1+1", "a_b & 5%", "_$x^$ [\\y]"]
SWEEP_TEMPLATE = """
name: injected
datasets:
  clean: &phantom {{kind: phantom, image_size: 32, patients: 420}}
  shortcut: {{<<: *phantom, shortcut: 0.7, test_classes: [Edema, Hernia, Mass]}}
  duplicated: {{<<: *phantom, duplicated_patients: 0.3}}
  named: {{kind: folders, root: '{root}', image_size: 16}}
experiments:
  named:
    dataset: named
    backbone: conv4
    learner: [protonet, maml]
    shots: [1, 2]
    queries: 2
    seeds: 2
    train_episodes: 4
    test_episodes: 10
    tune: {{trials: 2, shots: 1, episodes: 4, ranges: {{inner_lr: [0.1, 0.5]}}}}
    primary: {{metric: auroc, cell: {{learner: MAML, shots: 2}}, against: {{learner: protonet}}}}
    published: [{{source: a paper, metric: auroc, cell: {{learner: maml}}, by_shots: {{2: 0.123}}}}]
  clean: &frozen {{dataset: clean, backbone: conv4, learner: protonet, shots: 3, queries: 3,
                  seeds: 1, frozen: true, test_episodes: 400}}
  shortcut: {{<<: *frozen, dataset: shortcut, match_on: [null, view]}}
  leak: {{<<: *frozen, dataset: duplicated, separate_patients: false}}
"""


@pytest.fixture(scope="module")
def report_sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    image_root = write_class_directories(directory / "images", CLASS_NAMES, 24)
    config_path = directory / "sweep.yaml"
    config_path.write_text(SWEEP_TEMPLATE.format(root=image_root))
    results_directory = directory / "out"
    output = wait_for_exit(start_command("sweep", config_path, "--out", results_directory))
    summaries = {
        name: output.split(f"\n{name}: ")[-1].split("\n\n")[2]
        for name in ("named", "clean", "shortcut", "leak")
    }
    return SimpleNamespace(
        image_root=image_root,
        config_path=config_path,
        results_directory=results_directory,
        report_directory=results_directory / "report",
        summaries=summaries,
    )


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("requires Chromium")
    with sync_playwright() as playwright:
        # Disable DNS resolution, so that neither the browser nor a page can reach another host.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        yield browser.new_page(viewport={"width": 1400, "height": 1000})
        browser.close()


def read_experiment_rows(report_sweep, file_name, experiment):
    rows = read_csv_rows(report_sweep.report_directory / file_name)
    return [row for row in rows if row["experiment"] == experiment]


def test_summary_warns_of_leakage_and_shortcut_only_where_injected(report_sweep):
    summaries = report_sweep.summaries
    has_warnings = {
        name: ("Patient leak" in summary, "Shortcut" in summary)
        for name, summary in summaries.items()
    }
    assert has_warnings["clean"] == (False, False)
    assert has_warnings["shortcut"] == (False, True)
    assert has_warnings["leak"][0]
    assert "share an image or a near-duplicate with another id" in summaries["leak"]
    assert "from a patient who is also in the support set" in summaries["leak"]
    assert "Recall from view" in summaries["shortcut"]


def test_summary_and_page_define_recall_once_per_experiment(report_sweep):
    for summary in report_sweep.summaries.values():
        assert summary.count("balanced accuracy") == 1
    html = (report_sweep.report_directory / "index.html").read_text()
    assert html.count("balanced accuracy") == len(report_sweep.summaries)


def test_match_on_reduces_metadata_baseline_to_chance_level(report_sweep):
    recalls = {
        row["match_on"]: float(row["recall_mean"])
        for row in read_experiment_rows(report_sweep, "baselines.csv", "shortcut")
        if row["baseline"] == "view"
    }
    assert recalls["null"] > 0.6
    assert recalls["view"] == 0.5


def test_flow_table_accounts_for_every_image(report_sweep):
    images = {
        row["step"]: int(row["images"].replace(",", ""))
        for row in read_csv_rows(report_sweep.report_directory / "tables/clean/flow.csv")
    }
    listed_count = images.pop("listed")
    eligible_count = images.pop("eligible")
    excluded_count = images["excluded: no finding"] + images["excluded: several findings"]
    assert sum(images.values()) == listed_count
    assert listed_count - excluded_count == eligible_count


def test_subgroups_of_each_column_partition_test_images(report_sweep):
    rows = read_experiment_rows(report_sweep, "subgroups.csv", "clean")
    image_counts = pd.DataFrame(rows).astype({"images": int}).groupby("column")["images"].sum()
    assert set(image_counts.index) == {"view", "sex", "age"}
    assert image_counts.nunique() == 1


def test_prespecified_comparison_is_reported_first_and_is_the_only_primary_one(report_sweep):
    summary = report_sweep.summaries["named"]
    assert summary.startswith("Primary result: conv4 maml, 2-shot, with auroc")
    rows = read_experiment_rows(report_sweep, "wilcoxon.csv", "named")
    (primary,) = (row for row in rows if row["role"] == "primary")
    assert (primary["axis"], primary["shots"], primary["metric"]) == ("learner", "2", "auroc")
    assert (
        float(primary["patients_low"])
        < float(primary["mean_difference"])
        < float(primary["patients_high"])
    )
    score_rows = read_csv_rows(report_sweep.report_directory / "tables/named/scores.csv")
    assert [row["2-shot"].endswith("[12.3]") for row in score_rows] == [False, True]


def test_figures_store_images_only_for_synthetic_datasets(report_sweep):
    figure_names = {
        name: {path.stem for path in report_sweep.report_directory.glob(f"figures/{name}/*.pdf")}
        for name in report_sweep.summaries
    }
    assert figure_names["named"] == {
        *("forest", "by_shots", "over_seeds", "radar", "confusion", "roc"),
        *("adaptation", "search", "embeddings", "grad_cam"),
    }
    assert "preparation" in figure_names["clean"]
    image_sizes = {
        np.load(path).get("pixels", np.empty((0, 0))).shape[1]
        for path in report_sweep.results_directory.rglob("figures.npz")
    }
    assert image_sizes == {0, 32}


def test_tables_and_figures_escape_class_names(report_sweep):
    directory = report_sweep.report_directory
    classes = {row["class"] for row in read_csv_rows(directory / "tables/named/per_class.csv")}
    assert classes == {"'=1+1" if name == "=1+1" else name for name in CLASS_NAMES}
    assert r"| \<script\> |" in (directory / "tables/named/per_class.md").read_text()
    for name in ("confusion", "embeddings"):
        figure = ElementTree.parse(directory / f"figures/named/{name}.svg")
        assert set(CLASS_NAMES) <= set(figure.getroot().itertext())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires LaTeX")
def test_latex_tables_compile(report_sweep, tmp_path):
    directory = shutil.copytree(report_sweep.report_directory / "tables/named", tmp_path / "tables")
    subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=directory, check=True)
    assert (directory / "all.pdf").exists()
    assert r"a\_b \& 5\%" in (directory / "per_class.tex").read_text()


def test_html_page_is_self_contained_and_opens_offline(report_sweep, page):
    (artifact_path,) = report_sweep.results_directory.glob("artifacts/sweep/*/artifacts/index.html")
    assert artifact_path.read_bytes() == (report_sweep.report_directory / "index.html").read_bytes()
    page.goto(artifact_path.as_uri())
    expect(page.locator(".result").first).to_contain_text("Primary result")
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == len(list(report_sweep.report_directory.glob("figures/*/*.svg")))
    assert all(widths)
    assert page.locator("script").count() == 0
    assert set(CLASS_NAMES) <= set(page.locator("td").all_text_contents())


def test_mlflow_ui_lists_trials_with_metrics_and_artifacts(report_sweep, page):
    port = find_free_port()
    with terminate_on_exit(
        start_command("ui", report_sweep.results_directory, "--port", port)
    ) as server:
        url = server.stdout.readline().split()[-1]
        wait_until(lambda: fetch_url(f"http://127.0.0.1:{port}/health"), server)
        page.goto(url)
        page.get_by_text("conv4 maml shots=2 seed=0").click()
        expect(page.get_by_text("auroc", exact=True).first).to_be_visible(timeout=30_000)
        page.get_by_role("tab", name="Artifacts").click()
        expect(page.get_by_text("predictions.npz").first).to_be_visible(timeout=30_000)


def export_first_episode(report_sweep, output_directory, seed):
    """Copy the support set of a MAML trial's first test episode to `output_directory`.

    Return the trial id, the path arguments of `predict`, and the stored probabilities.
    """
    trial_key = ("named", "maml", "2", str(seed))
    (trial,) = (
        row["trial_id"]
        for row in read_trial_rows(report_sweep.results_directory)
        if (row["experiment"], row["learner"], row["shots"], row["seed"]) == trial_key
    )
    store = RunStore(ResultsDirectory.open(report_sweep.results_directory))
    (run,) = (run for run in store.read_runs("grid") if run.key == trial)
    episode = {
        name: array[0]
        for name, array in store.read_arrays(run.run_id, "predictions.npz").items()
        if array.ndim
    }
    dataset = prepare_dataset(ClassDirectories(root=report_sweep.image_root, image_size=16))
    paths = dataset.manifest.table["path"]
    class_names = np.array(dataset.class_names)[episode["classes"]]
    support_directory = output_directory / "examples"
    for class_name, rows in zip(class_names, episode["support"], strict=True):
        (support_directory / class_name).mkdir(parents=True)
        for row in rows:
            shutil.copy(paths[row], support_directory / class_name)
    probabilities = pd.DataFrame(softmax(episode["logits"], axis=1), columns=class_names)
    inputs = [str(support_directory), *paths[episode["query"]]]
    return trial, inputs, probabilities.add_prefix("probability_")


def assert_predictions_match(expected, actual):
    assert np.ptp(expected.to_numpy()) > 0.01
    np.testing.assert_allclose(actual[expected.columns], expected, atol=0.002)
    assert set(actual["notice"]) == {"For research only. Not for diagnosis."}


def test_registered_model_reproduces_stored_episode_after_directory_is_moved(
    report_sweep, tmp_path
):
    trial, inputs, expected = export_first_episode(report_sweep, tmp_path, seed=0)
    original = shutil.copytree(report_sweep.results_directory, tmp_path / "original")
    assert main(["register", str(original), "winner", "--trial", trial[:8]]) == 0
    relocated = original.rename(tmp_path / "relocated")
    output_path = tmp_path / "predictions.csv"
    command = ["predict", str(relocated), *inputs, "--registered=winner", f"--out={output_path}"]
    assert main(command) == 0
    assert_predictions_match(expected, pd.read_csv(output_path))

    mlflow.set_tracking_uri(build_sqlite_uri(relocated / "mlflow.db"))
    support_rows = [(path, path.parent.name) for path in Path(inputs[0]).glob("*/*")]
    query_rows = [(path, None) for path in inputs[1:]]
    table = pd.DataFrame(support_rows + query_rows, columns=["image", "label"])
    assert_predictions_match(expected, mlflow.pyfunc.load_model("models:/winner/1").predict(table))
    assert not [path for path in relocated.rglob("*") if path.suffix in (".pkl", ".pt", ".pth")]


def test_keep_retrains_unsaved_model_and_changed_primary_is_marked_post_hoc(
    report_sweep, tmp_path, capsys
):
    trial, inputs, expected = export_first_episode(report_sweep, tmp_path, seed=1)
    directory = shutil.copytree(report_sweep.results_directory, tmp_path / "copy")
    output_path = tmp_path / "predictions.csv"
    command = ["predict", str(directory), *inputs, f"--trial={trial}", f"--out={output_path}"]
    assert main(command) == 2
    assert f"--keep {trial}" in capsys.readouterr().err

    options = [
        *("--out", directory),
        *("--keep", trial),
        "--set=model_budget_gb=0",
        "--set=experiments.named.primary.metric=recall",
        "--set=experiments.named.shots=[1, 2, 3]",
    ]
    output = wait_for_exit(start_command("sweep", report_sweep.config_path, *options))
    assert "Specified post hoc" in output
    assert "differently" not in output
    old_models = read_csv_rows(report_sweep.report_directory / "models.csv")
    new_models = read_csv_rows(directory / "report/models.csv")
    old_ids = {row["trial_id"] for row in old_models}
    assert {row["trial_id"] for row in new_models} == {*old_ids, trial}
    assert main(command) == 0
    assert_predictions_match(expected, pd.read_csv(output_path))


def test_unchanged_sweep_rewrites_report_only_when_file_is_missing(report_sweep):
    directory = report_sweep.report_directory
    command = ["sweep", str(report_sweep.config_path), f"--out={report_sweep.results_directory}"]
    modification_time = (directory / "index.html").stat().st_mtime_ns
    assert main(command) == 0
    assert (directory / "index.html").stat().st_mtime_ns == modification_time
    (directory / "summary.csv").unlink()
    (directory / "tables/clean/user_file.txt").touch()
    assert main(command) == 0
    assert (directory / "summary.csv").exists()
    assert (directory / "tables/clean/user_file.txt").exists()
