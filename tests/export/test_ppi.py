"""Our corrected scores beside ppi_py's."""

import numpy as np
import ppi_py
import pytest

from support import trec
from vdrfreeze.metrics import correction


@pytest.mark.parametrize("judge", trec.JUDGES)
def test_the_estimate_is_that_of_ppi_py(judge):
    runs = list(map(trec.ranked, trec.run_names()))
    people, model = trec.ndcg(trec.qrels(), runs), trec.ndcg(trec.qrels(judge), runs)
    checked = np.random.default_rng(0).permutation(len(people)) < 20
    theirs = [
        ppi_py.ppi_mean_pointestimate(y[checked], f[checked], f[~checked]).item()
        for y, f in zip(people.T, model.T, strict=True)
    ]
    assert correction.correct(people, model, checked).means == pytest.approx(theirs, abs=1e-12)
