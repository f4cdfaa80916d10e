import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from leastwise.design import design
from leastwise.sources import source, store
from leastwise.sources.formats import memory, records

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _from_the_root(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.fixture
def penguins():
    return pd.read_csv(ROOT / "examples/penguins.csv")


@pytest.fixture
def birthwt():
    return pd.read_csv(ROOT / "examples/birthwt.csv")


@pytest.fixture
def random():
    return np.random.default_rng(20270102)


@pytest.fixture
def in_small_pieces(monkeypatch):
    """Sends small tables down the paths of large ones: many pieces, threads, and a temporary file."""
    monkeypatch.setattr(records, "CHUNK_BYTES", 1600)
    monkeypatch.setattr(store, "MEMORY_BUDGET", 2000)
    monkeypatch.setattr(memory, "PIECE_ROWS", 23)
    monkeypatch.setattr(memory, "_WORTH_A_THREAD", 16)
    monkeypatch.setattr(memory, "_WORTH_A_COPY", 0)
    monkeypatch.setattr(source, "BLOCK_ROWS", (7, 11))


@pytest.fixture(params=["plain", "pieces", "eliminated"])
def engine(request, monkeypatch):
    """Each way in which the engine can come to the same answer."""
    if request.param == "pieces":
        request.getfixturevalue("in_small_pieces")
    if request.param == "eliminated":
        monkeypatch.setattr(design, "ELIMINATE_ABOVE", 1)
    return request.param
