"""An ordinary Theano script, with one line for NormLayer and one for the rewrite tag ``lcn``."""

import argparse

import numpy as np
from common import load_backend
from sklearn.datasets import load_digits

from lcn import NormLayer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", choices=["theano"], default="theano")
parser.add_argument("--device", help="cpu (default), gpu, cuda0 or opencl0:0")
args = parser.parse_args()
theano = load_backend(args.backend, args.device)  # Or set THEANO_FLAGS and import theano.

import theano.tensor as T  # noqa: E402
from theano.tensor.nnet import conv2d  # noqa: E402
from theano.tensor.signal.pool import pool_2d  # noqa: E402

rng = np.random.default_rng(0)
filters = theano.shared(rng.normal(0, 0.3, (16, 1, 3, 3)).astype("float32"))
weights = theano.shared(np.zeros((16 * 3 * 3, 10), "float32"))
images, targets = T.ftensor4("images"), T.fmatrix("targets")

conv_out = conv2d(images, filters)
norm_out = NormLayer(conv_out, kernel_shape=5).output
pool_out = pool_2d(norm_out, (2, 2), ignore_border=True)
odds = T.exp(T.dot(pool_out.flatten(2), weights))
probabilities = odds / odds.sum(axis=1, keepdims=True)

loss = -T.log((probabilities * targets).sum(axis=1)).mean()
updates = [(p, p - np.float32(0.1) * T.grad(loss, p)) for p in (filters, weights)]
# On the CPU, the tag moves this script's conv2d, pool_2d and dot to lcn's kernels.
mode = theano.compile.get_default_mode().including("lcn")
train = theano.function([images, targets], loss, updates=updates, mode=mode)
predict = theano.function([images], probabilities, mode=mode)

digits = load_digits()
order = rng.permutation(len(digits.images))
x, y = (digits.images[order, None] / 16).astype("float32"), digits.target[order]
for epoch in range(1, 6):
    batches = np.split(np.arange(1400), 28)
    losses = [train(x[batch], np.eye(10, dtype="float32")[y[batch]]) for batch in batches]
    print(f"epoch {epoch}: loss {np.mean(losses):.3f}")
print(f"test accuracy: {np.mean(predict(x[1400:]).argmax(axis=1) == y[1400:]):.2%}")
