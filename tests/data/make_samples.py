"""Made the samples of `tests/test_saved.py`, each with the lcn that introduced its contents.

    python make_samples.py graphs   # lcn 0.1.0 (commit 4c910d8), once for each graph library
    python make_samples.py objects  # the same, on NumPy 1, whose pickles NumPy 2 reads too
    python make_samples.py graphs2  # the first lcn with GDNLayer, likewise
    python make_samples.py objects2

Each sample holds objects, their inputs, and what they returned then. Never make one again with
later code: add another beside it.
"""

import contextlib
import gzip
import io
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import lcn
from lcn import recognition
from lcn.preprocessing import ZCA, MeanSubtraction, Normalizer
from lcn.recognition import LinearClassifier, Network, PyramidMatchSVM, Stage, storage

HERE = Path(__file__).parent
rng = np.random.default_rng(0)


class Pickler(pickle.Pickler):
    def reducer_override(self, value):
        if "scratchpad" in {kind.__name__.lower() for kind in type(value).__mro__}:
            vars(value).pop("trace", None)  # A variable's tag names the files that made it.
        return NotImplemented


def dump(name, sample):
    Pickler(file := io.BytesIO(), protocol=4).dump(sample)
    data = file.getvalue()
    for folder in sys.prefix, Path(lcn.__file__).parent, HERE.resolve():
        assert str(folder).encode() not in data, f"{name} names {folder}"
    (HERE / f"{name}.pkl.gz").write_bytes(gzip.compress(data, mtime=0))


def graphs(library):
    x = library.tensor.ftensor4("x")
    norms = [lcn.NormLayer(x, method=method) for method in lcn.METHODS]
    norms += [
        lcn.NormLayer(x, sigma=5.0),
        lcn.NormLayer(x, 23),
        lcn.NormLayer(x, (3, 5), 0.5, border="renormalize", floor=None),
    ]
    conv = lcn.ConvLayer(x, (4, 2, 3, 3), border_mode="half", rng=0)
    norm = lcn.NormLayer(conv.output, 5)
    pool = lcn.PoolLayer(norm.output, 2)
    bank = lcn.FilterBankLayer(pool.output, (3, 4, 2, 2), connections=2, rng=0)
    rectify = lcn.RectifyLayer(bank.output)
    mean = lcn.PoolLayer(rectify.output, 2, mode="mean", fused=True)
    dense = lcn.DenseLayer(mean.output, 3 * 2 * 2, 5, rng=0)
    softmax = lcn.SoftmaxLayer(dense.output, 5, 3, rng=0)
    ties = [lcn.PoolLayer(x, 2), lcn.PoolLayer(x, 2, fused=True)]
    layers = [*norms, conv, norm, pool, bank, rectify, mean, dense, *ties]

    # A SoftmaxLayer itself could not be pickled then.
    outputs = [layer.output for layer in [*layers, softmax]]
    outputs += library.grad(softmax.log_output[0, 0], [x, conv.W, bank.W])
    outputs += [library.grad(layer.output.sum(), x) for layer in ties]
    outputs.append(lcn.local_contrast_norm(x))
    function = library.function([x], outputs, name="sample")
    images = rng.integers(1, 9, (2, 2, 10, 11)).astype("float32")  # Few values, so pools tie.
    results = [np.array(result) for result in function(images)]
    sample = dict(input=x, layers=layers, outputs=outputs, function=function)
    dump(f"{library.__name__}-{library.__version__}", sample | dict(x=images, results=results))


def graphs2(library):
    x = library.tensor.ftensor4("x")
    conv = lcn.ConvLayer(x, (4, 2, 3, 3), border_mode="half", rng=0)
    norm = lcn.NormLayer(library.tensor.tanh(conv.output), 3, border="mirror", epsilon=0.1)
    pool = lcn.PoolLayer(norm.output, 2)
    gdn = lcn.GDNLayer(pool.output, 4, gamma=rng.random((4, 4)))
    bank = lcn.FilterBankLayer(gdn.output, (3, 4, 2, 2), connections=2, rng=0)
    softmax = lcn.SoftmaxLayer(bank.output, 3 * 4 * 4, 3, rng=0)
    masked = lcn.NormLayer(x, method="standardize", window=[1, 2, 1], axes=3, mask=x > 2)
    layers = [conv, norm, pool, gdn, bank, softmax, masked]
    outputs = [layer.output for layer in layers[2:]]
    wanted = [x, *conv.params, *gdn.params, *bank.params]
    outputs += library.grad(softmax.log_output[0, 0] + (masked.output**3).sum(), wanted)
    function = library.function([x], outputs, name="sample")
    images = 9 * rng.random((2, 2, 10, 11), "float32")
    results = [np.array(result) for result in function(images)]
    sample = dict(input=x, layers=layers[2:], outputs=outputs, function=function)
    dump(f"{library.__name__}-{library.__version__}-2", sample | dict(x=images, results=results))


def transformers2():
    x = rng.standard_normal((20, 2, 9, 8), "float32") * rng.random((20, 1, 1, 1), "float32")
    fitted = lcn.preprocessing.DivisiveNormalization(3), Normalizer(axes=3, border="nearest")
    return [(transformer.fit(x), x[:2], transformer.transform(x[:2])) for transformer in fitted]


def transformers():
    x = rng.integers(100, 200, (3, 2, 6, 26), "uint8")
    normalizers = [Normalizer(method) for method in lcn.METHODS] + [
        Normalizer(sigma=5.0),
        Normalizer("pinto", sigma=2.0),
        Normalizer(kernel_shape=25),
        Normalizer("jarrett", kernel_shape=(3, 23), border="renormalize"),
    ]
    cases = [(normalizer.fit(x), x) for normalizer in normalizers]
    cases += [(Normalizer().fit(x[:, 0]), x[:, 0])]
    last = x.transpose(0, 2, 3, 1)
    cases += [(Normalizer("jarrett", channel_axis=-1).fit(last), last)]
    cases += [(MeanSubtraction(per).fit(x), x) for per in ("pixel", "channel")]
    many, few = rng.random((40, 2, 3, 2), "float32"), rng.random((5, 2, 3, 2), "float32")
    cases += [(ZCA().fit(many), few), (ZCA().fit(few), many), (ZCA(0.01, 4).fit(many), few)]
    return [(transformer, a, transformer.transform(a)) for transformer, a in cases]


def classifiers():
    x, new = rng.random((2, 30, 2, 4, 3), "float32")
    labels = np.array(list("abc"))[x[:, 0, 0].argmax(axis=1)]
    fitted = [c.fit(x, labels) for c in (LinearClassifier(progress=False), PyramidMatchSVM())]
    return [(classifier, new, classifier.predict(new)) for classifier in fitted]


def small_network():
    stages = [Stage(3, 3, pool="max"), Stage(4, 2, connections=2, norm="lcn", norm_size=3)]
    return Network((1, 12, 12), stages, classes=3, hidden=[5])


def training(library):
    x, labels = rng.random((6, 1, 12, 12), "float32"), np.arange(6) % 3
    options = dict(epochs=2, batch_size=3, learning_rate=0.01, dropout=0.2, smoothing=0.1)
    checkpoint, write = HERE / "checkpoint-format-1.npz", storage.write

    def stop_in_second_epoch(path, network, state):
        if len(state["losses"]) == 2:
            raise KeyboardInterrupt
        write(path, network, state)

    with mock.patch.object(storage, "write", stop_in_second_epoch):  # noqa: SIM117
        with contextlib.suppress(KeyboardInterrupt):
            recognition.train(library, small_network(), x, labels, checkpoint=checkpoint, **options)
    trained = small_network()
    losses = recognition.train(library, trained, x, labels, **options)
    return dict(
        fresh=small_network(),
        trained=trained,
        x=x,
        labels=labels,
        options=options,
        losses=losses,
        probabilities=trained.probabilities(library, x),
    )


if __name__ == "__main__":
    library = lcn.load_backend()
    if sys.argv[1] == "graphs":
        graphs(library)
    elif sys.argv[1] == "graphs2":
        graphs2(library)
    elif sys.argv[1] == "objects2":
        dump("transformers-2", transformers2())
    else:
        dump("transformers", transformers())
        dump("classifiers", classifiers())
        dump("training", training(library))
