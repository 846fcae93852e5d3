"""scikit-learn classifiers on fixed features. Each picks its penalty within the training set."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC
from sklearn.utils import check_array
from tqdm.auto import tqdm

from lcn.kernels.intersection import intersections

Array = NDArray[Any]


def _hold_out(labels: Array, seed: int) -> tuple[Array, Array]:
    """Four fifths of each class and the rest, or as near to that as small classes allow."""
    smallest = np.unique(labels, return_counts=True)[1].min()
    if smallest < 2:
        raise ValueError("Choosing a penalty takes two samples of each class. Give one penalty.")
    folds = StratifiedKFold(min(5, smallest), shuffle=True, random_state=seed)
    kept, held = next(folds.split(labels, labels))
    return kept, held


def _rows(features: Any) -> Array:
    return np.asarray(check_array(np.reshape(features, (len(features), -1)), dtype=np.float32))


def _penalized(model: Any, penalty: float, samples: int) -> Any:
    if "alpha" in model.get_params():  # It replaces C from scikit-learn 1.10 on.
        return model.set_params(alpha=penalty * samples)
    return model.set_params(C=1 / (penalty * samples))


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """Multinomial logistic regression on standardized features of any shape.

    Parameters
    ----------
    penalties : sequence of float
        Candidates for the weight of ``½‖W‖²`` beside the mean loss.

    Attributes
    ----------
    penalty_ : float
    weights_, biases_ : arrays
        (features, classes) and (classes,), for unstandardized features: a softmax layer's W and b.
    """

    def __init__(
        self,
        penalties: Sequence[float] = (10, 1, 0.1, 0.01, 0.001, 0.0001),
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        self.penalties = penalties
        self.seed = seed
        self.progress = progress

    def fit(self, X: Any, y: Any) -> "LinearClassifier":
        """Choose a penalty on held-out samples of X, then fit on all of them."""
        rows, y = _rows(X), np.asarray(y)
        mean, deviation = rows.mean(axis=0), rows.std(axis=0)
        deviation[deviation <= 1e-6 * abs(mean)] = 1
        standardized = coordinates = rows - mean
        standardized /= deviation
        few_samples = len(rows) < rows.shape[1]
        if few_samples:
            # The solution lies in the span of the samples, where it is cheaper to find.
            variances, basis = scipy.linalg.eigh(standardized @ standardized.T, driver="evd")
            spanned = variances > 1e-6 * variances[-1]
            lengths, basis = np.sqrt(variances[spanned]), basis[:, spanned]
            coordinates = basis * lengths

        model = LogisticRegression(max_iter=300, warm_start=True)
        candidates = sorted(self.penalties, reverse=True)
        self.penalty_ = candidates[0]
        if len(candidates) > 1:
            kept, held = _hold_out(y, self.seed)
            with warnings.catch_warnings():
                # A rough fit is enough to rank.
                warnings.simplefilter("ignore", ConvergenceWarning)
                scores = [
                    _penalized(model, penalty, len(kept))
                    .fit(coordinates[kept], y[kept])
                    .score(coordinates[held], y[held])
                    for penalty in tqdm(
                        candidates, "penalty", leave=False, disable=not self.progress
                    )
                ]
            self.penalty_ = candidates[int(np.argmax(scores))]
        model = _penalized(LogisticRegression(max_iter=1000), self.penalty_, len(y)).fit(
            coordinates, y
        )

        weights, biases = model.coef_.T, model.intercept_
        if len(model.classes_) == 2:  # scikit-learn keeps one score for two classes.
            weights, biases = weights * [-0.5, 0.5], biases * [-0.5, 0.5]
        if few_samples:
            weights = standardized.T @ (basis / lengths @ weights).astype(np.float32)
        self.classes_ = model.classes_
        self.weights_ = (weights / deviation[:, None]).astype(np.float32)
        self.biases_ = (biases - mean @ self.weights_).astype(np.float32)
        return self

    def predict(self, X: Any) -> Array:
        """The label of each sample."""
        return np.asarray(self.classes_[(_rows(X) @ self.weights_ + self.biases_).argmax(axis=1)])


def spatial_pyramid(features: Any, levels: int) -> Array:
    """Each map summed over grids of 1, 2, 4, ... cells a side, each of double weight."""
    maps = np.asarray(features, np.float32)
    if maps.ndim != 4:
        raise ValueError(f"A pyramid needs (samples, maps, rows, columns); got shape {maps.shape}.")
    parts = []
    for level in range(levels):
        sums = maps
        for axis in 2, 3:
            edges = np.unique(np.arange(2**level) * maps.shape[axis] // 2**level)
            sums = np.add.reduceat(sums, edges, axis=axis)
        parts.append(_rows(sums) * np.float32(2**level / 2**levels / maps[0].size))
    return np.concatenate(parts, axis=1)


class PyramidMatchSVM(ClassifierMixin, BaseEstimator):
    """An SVM on the intersections of spatial pyramids (Lazebnik et al. 2006) of feature maps.

    Parameters
    ----------
    levels : int
    penalties : sequence of float
        Candidates for ``1 / C``, in units of the mean distance between samples under the kernel.

    Attributes
    ----------
    penalty_ : float
    """

    def __init__(
        self, levels: int = 4, penalties: Sequence[float] = (1, 0.1, 0.01), seed: int = 0
    ) -> None:
        self.levels = levels
        self.penalties = penalties
        self.seed = seed

    def fit(self, X: Any, y: Any) -> "PyramidMatchSVM":
        """Choose a penalty on held-out samples of X, then fit on all of them."""
        self.pyramids_, y = spatial_pyramid(X, self.levels), np.asarray(y)
        gram = intersections(self.pyramids_, self.pyramids_)
        unit = gram.diagonal().mean() - gram.mean() or 1.0

        def fitted(penalty: float, samples: Array) -> Any:
            machine = SVC(C=1 / (penalty * unit), kernel="precomputed")
            return machine.fit(gram[np.ix_(samples, samples)], y[samples])

        self.penalty_ = self.penalties[0]
        if len(self.penalties) > 1:
            kept, held = _hold_out(y, self.seed)
            across = gram[np.ix_(held, kept)]
            self.penalty_ = max(
                self.penalties, key=lambda p: fitted(p, kept).score(across, y[held])
            )
        self.machine_ = fitted(self.penalty_, np.arange(len(y)))
        self.classes_ = self.machine_.classes_
        return self

    def predict(self, X: Any) -> Array:
        """The label of each sample."""
        gram = intersections(spatial_pyramid(X, self.levels), self.pyramids_)
        return np.asarray(self.machine_.predict(gram))
