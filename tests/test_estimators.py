"""scikit-learn's own checks of its contract."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.utils.estimator_checks import check_estimator

from lcn.preprocessing import ZCA, DivisiveNormalization, MeanSubtraction, Normalizer
from lcn.recognition import LinearClassifier, PyramidMatchSVM


def as_images(X):
    """The checks pass matrices, so each column becomes a map of one pixel."""
    if scipy.sparse.issparse(X) or np.asarray(X).ndim != 2:
        return X
    return np.asarray(X)[:, :, None, None]


class DivisiveOnMatrices(DivisiveNormalization):
    def fit(self, X, y=None):
        return super().fit(as_images(X))

    def transform(self, X):
        return super().transform(as_images(X))[:, :, 0, 0]

    def inverse_transform(self, X):
        return super().inverse_transform(as_images(X))[:, :, 0, 0]


class SVMOnMatrices(PyramidMatchSVM):
    def fit(self, X, y):
        return super().fit(as_images(X), y)

    def decision_function(self, X):
        return super().decision_function(as_images(X))

    def predict(self, X):
        return super().predict(as_images(X))


OF_NORMALIZER = {
    "check_no_attributes_set_in_init": "The method decides the options, so no signature has them.",
    "check_n_features_in_after_fitting": "It learns nothing, and takes images of any size.",
}
OF_IMAGES = dict.fromkeys(
    ["check_n_features_in_after_fitting", "check_estimators_empty_data_messages"],
    "It wants an error that counts a matrix's columns, and ours gives the shape of the images.",
)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # Labels of NaN.
@pytest.mark.parametrize(
    ("estimator", "cannot_apply"),
    [
        (ZCA(), {}),
        (MeanSubtraction(), {}),
        (Normalizer("gcn", axes=1), OF_NORMALIZER),
        (DivisiveOnMatrices(3, channel_axis=1), OF_IMAGES),
        (LinearClassifier([0.1, 0.01], progress=False), {}),
        (SVMOnMatrices(levels=1), OF_IMAGES),
    ],
    ids=lambda value: type(value).__name__,
)
def test_contract(estimator, cannot_apply):
    results = check_estimator(estimator, expected_failed_checks=cannot_apply, on_fail=None)
    failed = {r["check_name"]: repr(r["exception"]) for r in results if r["status"] == "failed"}
    assert not failed, "\n".join(map(str, failed.items()))
    assert sum(r["status"] == "passed" for r in results) > 30
