"""scikit-learn classifiers on fixed features. Each picks its penalty within the training set."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.svm import SVC
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from lcn import checks
from lcn.estimators import BatchEstimator, check_not_empty, checked_array
from lcn.kernels.intersection import intersections
from lcn.recognition.progress import bar

Array = NDArray[Any]


def _hold_out(labels: Array, seed: int) -> tuple[Array, Array]:
    """Four fifths of each class and the rest, or as near to that as small classes allow."""
    smallest = np.unique(labels, return_counts=True)[1].min()
    if smallest < 2:
        raise ValueError("Choosing a penalty takes two samples of each class. Give one penalty.")
    folds = StratifiedKFold(min(5, smallest), shuffle=True, random_state=seed)
    kept, held = next(folds.split(labels, labels))
    return kept, held


def _rows(features: Array) -> Array:
    return features.reshape(len(features), -1)


def _penalized(model: Any, penalty: float, samples: int) -> Any:
    if "alpha" in model.get_params():  # It replaces C from scikit-learn 1.10 on.
        return model.set_params(alpha=penalty * samples)
    return model.set_params(C=1 / (penalty * samples))


class _Classifier(ClassifierMixin, BatchEstimator):
    penalties: Sequence[float]
    seed: int
    widen = False  # Pickles of version 0.1.0 lack it.

    def _best_penalty(
        self, accuracy: Callable[[float, Array, Array], float], y: Array, progress: bool
    ) -> float:
        """The strongest of the candidates that do best on held-out samples."""
        candidates = sorted(self.penalties, reverse=True)
        if len(candidates) == 1 and not checks.flag("widen", self.widen):
            return candidates[0]
        split = _hold_out(y, self.seed)
        scores = {p: accuracy(p, *split) for p in bar(candidates, "penalty", progress)}
        while True:
            top = max(scores.values())
            best = sorted((p for p in scores if scores[p] == top), reverse=True)
            inner = [p for p in best if min(scores) < p < max(scores)]
            if not self.widen or inner:
                return (inner if self.widen else best)[0]
            beyond = best[0] * 10 if best[0] == max(scores) else best[0] / 10
            scores[beyond] = accuracy(beyond, *split)

    def _training_set(self, X: Any, y: Any) -> tuple[Array, Array]:
        if not [checks.positive("each of penalties", penalty) for penalty in self.penalties]:
            raise ValueError("penalties must hold at least one candidate.")
        X, y = checked_array(X, dtype=np.float32), column_or_1d(y, warn=True)
        check_not_empty(X)
        check_consistent_length(X, y)
        check_classification_targets(y)
        if len(np.unique(y)) < 2:
            raise ValueError("y holds only one class, and a classifier needs two or more.")
        return X, y

    def _samples(self, X: Any) -> Array:
        check_is_fitted(self)
        X = checked_array(X, dtype=np.float32)
        self._check_samples(X.shape[1:])
        return X


class LinearClassifier(_Classifier):
    """Multinomial logistic regression on standardized features of any shape.

    Parameters
    ----------
    penalties : sequence of float
        Candidates for the weight of ``½‖W‖²`` beside the mean loss.
    widen : bool
        Whether to add candidates, by factors of ten, until the best lies between two others.

    Attributes
    ----------
    penalty_ : float
    weights_, biases_ : arrays
        (features, classes) and (classes,), for unstandardized features: a softmax layer's W and b.
    """

    _flattens = False

    def __init__(
        self,
        penalties: Sequence[float] = (10, 1, 0.1, 0.01, 0.001, 0.0001),
        seed: int = 0,
        progress: bool = True,
        widen: bool = False,
    ) -> None:
        self.penalties = penalties
        self.seed = seed
        self.progress = progress
        self.widen = widen

    def fit(self, X: Any, y: Any) -> "LinearClassifier":
        """Choose a penalty on held-out samples of X, then fit on all of them."""
        X, y = self._training_set(X, y)
        rows = _rows(X)
        mean, deviation = rows.mean(axis=0), rows.std(axis=0)
        deviation[deviation <= 1e-6 * abs(mean)] = 1
        standardized = coordinates = rows - mean
        standardized /= deviation
        few_samples = len(rows) < rows.shape[1] and standardized.any()
        if few_samples:
            # The solution lies in the span of the samples, where it is cheaper to find.
            variances, basis = scipy.linalg.eigh(standardized @ standardized.T, driver="evd")
            spanned = variances > 1e-6 * variances[-1]
            lengths, basis = np.sqrt(variances[spanned]), basis[:, spanned]
            coordinates = basis * lengths

        rough = LogisticRegression(max_iter=300, warm_start=True)

        def accuracy(penalty: float, kept: Array, held: Array) -> float:
            with warnings.catch_warnings():
                # A rough fit is enough to rank.
                warnings.simplefilter("ignore", ConvergenceWarning)
                _penalized(rough, penalty, len(kept)).fit(coordinates[kept], y[kept])
            return float(rough.score(coordinates[held], y[held]))

        self.penalty_ = self._best_penalty(accuracy, y, self.progress)
        model = _penalized(LogisticRegression(max_iter=1000), self.penalty_, len(y)).fit(
            coordinates, y
        )

        weights, biases = model.coef_.T, model.intercept_
        if len(model.classes_) == 2:  # scikit-learn keeps one score for two classes.
            weights, biases = weights * [-0.5, 0.5], biases * [-0.5, 0.5]
        if few_samples:
            weights = standardized.T @ (basis / lengths @ weights).astype(np.float32)
        self.classes_, self.sample_shape_ = model.classes_, X.shape[1:]
        self.weights_ = (weights / deviation[:, None]).astype(np.float32)
        self.biases_ = (biases - mean @ self.weights_).astype(np.float32)
        self._flattens = False
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "weights_" in state and "sample_shape_" not in state:  # Version 0.1.0 kept no shape.
            state = state | {"sample_shape_": (len(state["weights_"]),), "_flattens": True}
        super().__setstate__(state)

    def _scores(self, X: Any) -> Array:
        X = _rows(checked_array(X)) if self._flattens else X
        return np.asarray(_rows(self._samples(X)) @ self.weights_ + self.biases_)

    def predict_proba(self, X: Any) -> Array:
        """(samples, classes), in the order of ``classes_``."""
        return np.asarray(scipy.special.softmax(self._scores(X).astype(np.float64), axis=1))

    def predict(self, X: Any) -> Array:
        """The label of each sample."""
        best = self._scores(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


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


class PyramidMatchSVM(_Classifier):
    """An SVM on the intersections of spatial pyramids (Lazebnik et al. 2006) of feature maps.

    Parameters
    ----------
    levels : int
    penalties : sequence of float
        Candidates for ``1 / C``, in units of the mean distance between samples under the kernel.
    widen : bool
        As in `LinearClassifier`.

    Attributes
    ----------
    penalty_ : float
    """

    def __init__(
        self,
        levels: int = 4,
        penalties: Sequence[float] = (1, 0.1, 0.01),
        seed: int = 0,
        widen: bool = False,
    ) -> None:
        self.levels = levels
        self.penalties = penalties
        self.seed = seed
        self.widen = widen

    def fit(self, X: Any, y: Any) -> "PyramidMatchSVM":
        """Choose a penalty on held-out samples of X, then fit on all of them."""
        X, y = self._training_set(X, y)
        self.pyramids_ = spatial_pyramid(X, checks.integer("levels", self.levels))
        gram = intersections(self.pyramids_, self.pyramids_)
        unit = gram.diagonal().mean() - gram.mean() or 1.0

        def fitted(penalty: float, samples: Array) -> Any:
            machine = SVC(C=1 / (penalty * unit), kernel="precomputed")
            return machine.fit(gram[np.ix_(samples, samples)], y[samples])

        def accuracy(penalty: float, kept: Array, held: Array) -> float:
            return float(fitted(penalty, kept).score(gram[np.ix_(held, kept)], y[held]))

        self.penalty_ = self._best_penalty(accuracy, y, progress=False)
        self.machine_ = fitted(self.penalty_, np.arange(len(y)))
        self.classes_, self.sample_shape_ = self.machine_.classes_, X.shape[1:]
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "pyramids_" in state:  # Version 0.1.0 kept no shape.
            state = {"sample_shape_": (None, None, None)} | state
        super().__setstate__(state)

    def _gram(self, X: Any) -> Array:
        return intersections(spatial_pyramid(self._samples(X), self.levels), self.pyramids_)

    def decision_function(self, X: Any) -> Array:
        """The scores of scikit-learn's ``SVC``: (samples, classes), or (samples,) for two."""
        gram = self._gram(X)
        return np.asarray(self.machine_.decision_function(gram))

    def predict(self, X: Any) -> Array:
        """The label of each sample."""
        gram = self._gram(X)
        return np.asarray(self.machine_.predict(gram))
