"""leastwise leaves the process that it runs in as it was, and shares no more than it says."""

import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
import tracemalloc
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from support import close
from threadpoolctl import threadpool_info, threadpool_limits

import leastwise as lw
from leastwise.parallel import one_blas_thread
from leastwise.sources import store

PENGUINS, MASS = str(ROOT / "examples/penguins.csv"), "body_mass_g ~ flipper_length_mm + species"
COMMAND = [sys.executable, "-m", "leastwise"]
posix = pytest.mark.skipif(sys.platform != "linux", reason="Forks, signals and file names are tried on Linux.")


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_share_spilled_rows(in_small_pieces, monkeypatch):
    fit = lw.ols(MASS, PENGUINS)
    want = fit.resid
    monkeypatch.setattr(pickle, "loads", pytest.fail)

    def work():
        assert all(fit.resid.equals(want) for _ in range(40))

    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0] * 3
    assert any(isinstance(piece, store._Spilled) for piece in fit._frame.source.scan.pieces)


def test_blas_is_restored_when_the_first_thread_in_is_the_first_out():
    def counts():
        return [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]

    before = counts()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        limits = [(thread, one_blas_thread()) for thread in (first, second)]
        for thread, limit in limits:
            thread.submit(limit.__enter__).result()
        for thread, limit in limits:
            thread.submit(limit.__exit__, None, None, None).result()
        assert counts() == before
        with threadpool_limits(1):
            assert set(counts()) == {1}


def test_reports_neither_change_nor_heed_matplotlibs_settings(tmp_path):
    fit = lw.ols("y ~ 体重", {"y": [1, 3, 2, 5, 4] * 90, "体重": np.arange(450)})
    fit.report(tmp_path / "plain.html")
    with matplotlib.rc_context({"text.usetex": True, "svg.image_inline": False, "axes.facecolor": "#123456"}):
        before = dict(matplotlib.rcParams.copy()), list(warnings.filters)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(fit.report, [tmp_path / f"{number}.html" for number in range(3)]))
        assert (dict(matplotlib.rcParams.copy()), list(warnings.filters)) == before
        assert lw.ols(MASS, PENGUINS).plot()._repr_png_()
    page = (tmp_path / "0.html").read_text("utf-8")
    assert "data:image/png" in page and "#123456" not in page and len(list(tmp_path.iterdir())) == 4


def test_importing_leaves_the_allocator_alone():
    script = "import numpy, tracemalloc as t; t.start(); e = numpy.empty; s = []"
    script += "; numpy.empty = lambda *a, **k: s.append(e(*a, **k)) or s[-1]; from leastwise import ols"
    assert int(subprocess.check_output([sys.executable, "-c", f"{script}; print(sum(a.nbytes for a in s))"])) < 1 << 20


@posix
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "dta"])
def test_a_file_name_that_is_not_utf8(suffix, penguins, tmp_path):
    write = {"csv": "to_csv", "parquet": "to_parquet", "xlsx": "to_excel", "dta": "to_stata"}[suffix]
    getattr(penguins.dropna(), write)(tmp_path / f"p.{suffix}")
    path = (tmp_path / f"p.{suffix}").rename(tmp_path / os.fsdecode(b"caf\xe9." + suffix.encode()))
    lw.ols(MASS, path).report(tmp_path / "r.html")
    assert "caf\\udce9" in (tmp_path / "r.html").read_text("utf-8")


@posix
@pytest.mark.parametrize("closing", [">&-", "2>&-", "<&-", ">/dev/full", "| true"])
def test_closed_streams(closing, tmp_path):
    for words in (f"fit {PENGUINS} '{MASS}' --save m.json", f"predict m.json {PENGUINS}", "fit - 'y ~ x' </dev/null"):
        done = subprocess.run(f"{' '.join(COMMAND)} {words} {closing}", shell=True, cwd=tmp_path, capture_output=True)
        assert b"Traceback" not in done.stderr and b"Exception" not in done.stderr


@posix
def test_ctrl_c_during_imports(tmp_path):
    for module in (b"numpy", b"matplotlib"):
        words = [
            sys.executable,
            "-X",
            "importtime",
            *COMMAND[1:],
            "fit",
            PENGUINS,
            MASS,
            "--report",
            tmp_path / "r.html",
        ]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as running:
            next(line for line in running.stderr if module in line)
            time.sleep(0.01)
            running.send_signal(signal.SIGINT)
            assert b"Traceback" not in running.stderr.read() and running.wait() in (130, -signal.SIGINT)
    assert not list(tmp_path.iterdir())


def test_what_is_not_a_character_is_spelled_out(tmp_path):
    name = "x\x1b[2J\uffff"
    fit = lw.ols(f"y ~ `{name}` + `z\x1b`", {"y": [1, 3, 2, 5, 9], name: [1, 2, 3, 4, 6], "z\x1b": [1, 0, 0, 1, 1]})
    assert "\x1b" not in repr(fit.adjustment(name)) + str(fit.test(f"`{name}` = 0"))
    lw.table(fit).save(tmp_path / "t.docx")
    assert b"\\uffff" in zipfile.ZipFile(tmp_path / "t.docx").read("word/document.xml")


@pytest.fixture
def patients(random):
    names = [f"patient{number:03}" for number in range(200)]
    frame = pd.DataFrame({"x": random.normal(size=200), "ward": np.repeat(names[::5], 5), "name": names})
    return frame.assign(y=frame.x + random.normal(size=200) + 30 * (frame.index == 7))


@pytest.mark.parametrize("index", ["name", ["ward", "name"], None])
@pytest.mark.parametrize("dtype", ["category", "string[pyarrow]", object])
def test_a_pickle_holds_no_row_of_the_parent_frame(patients, index, dtype):
    frame = patients.astype({"ward": dtype, "name": dtype})
    frame = frame.set_index(index, drop=False) if index else frame
    for fit in (lw.ols("y ~ x + ward", frame[:40]), lw.logit("I(y > 0) ~ x", frame[:40], cluster="name")):
        stored = pickle.dumps(fit)
        assert not any(name.encode() in stored for name in patients.name[40:])
        assert pickle.loads(stored).resid.to_dict() == fit.resid.to_dict()
        assert repr(pickle.loads(stored).check()) == repr(fit.check())


def test_what_is_shared_names_rows_by_position(patients, tmp_path):
    frame = patients.assign(g=["lone", *"ab" * 99, "a"], z="1,500.5").set_index("name")
    frame.loc[frame.x > 1, "z"] = "2,500"
    fit = lw.ols("y ~ x + g + z", frame, cov="HC3", exclude=["patient003"])
    fit.report(tmp_path / "r.html")
    fit.save(tmp_path / "m.json")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "patient" not in page + (tmp_path / "m.json").read_text() and "'patient007'" in fit.check()["influence"].fix
    assert "exclude=data.index[[3, 7]]" in page and "exclude=data.index[[3]]" in page and "row 7" in page
    (tmp_path / "t.csv").write_text("y,x\n1,2\n3,3\n2,7\n6,9\nNote: Ann Lee left early\n")
    lw.ols("y ~ x", tmp_path / "t.csv").save(tmp_path / "m.json")
    assert "Ann" not in (text := (tmp_path / "m.json").read_text()) and json.loads(text)


def peak_megabytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("levels", [101, 20_000])
def test_newey_west_needs_no_table_of_rows_by_lags(levels, random):
    data = {"y": random.normal(size=60_000), "x": random.normal(size=60_000), "g": random.integers(0, levels, 60_000)}
    assert peak_megabytes(lambda: lw.ols("y ~ x + C(g)", data, cov="HAC", lags=168).bse) < 60


@pytest.mark.parametrize("formula", ["y ~ x + C(g)", "y ~ x + C(h)"])
def test_effects_by_many_groups_need_no_table_of_groups_by_levels(formula, random):
    rows = np.arange(20_000)
    data = {"y": random.normal(size=20_000), "x": random.normal(size=20_000), "g": rows % 4000, "h": rows // 400}
    fit = lw.ols(formula, data)
    assert peak_megabytes(lambda: close(fit.effects(by="g").estimate[:4000], [fit.params["x"]] * 4000)) < 120
