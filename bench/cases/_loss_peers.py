"""Each loss in the other libraries. A function here returns the call to time, or its maker."""

import functools

import numpy as np

import fastprml as fp
from bench.cases import _loss_numpy


def with_numpy(name, arrays, options):
    return functools.partial(getattr(_loss_numpy, name), *arrays, **options)


def libraries(name, arrays, options):
    job = name, arrays, options
    found = {
        "PyTorch": functools.partial(with_torch, *job, compiled=False),
        "torch.compile": functools.partial(with_torch, *job, compiled=True),
        "JAX": functools.partial(with_jax, *job),
    }
    z, y = arrays[0], arrays[-1]
    if z.itemsize > 2 and name in SCIPY and "temperature" not in options:
        found["SciPy"] = functools.partial(with_scipy, *job)
        found["ONNX Runtime"] = functools.partial(with_onnx, *job)
    offered = "sigmoid_cross" in name or ("softmax_cross" in name and z.ndim == 2 > y.ndim)
    if z.itemsize > 2 and offered and set(options) <= {"axis", "sample_weight"}:
        found["scikit-learn"] = functools.partial(with_sklearn, *job)
    return found


SCIPY = {name: name for name in ("softmax", "log_softmax", "logsumexp")} | {"sigmoid": "expit"}


def with_scipy(name, arrays, options):
    import scipy.special

    return functools.partial(getattr(scipy.special, SCIPY[name]), *arrays, **options)


def with_onnx(name, arrays, options):
    import onnxruntime
    from onnx import helper

    z = np.ascontiguousarray(arrays[0])
    if name == "logsumexp":
        node = helper.make_node("ReduceLogSumExp", ["z"], ["y"], axes=[options["axis"]], keepdims=0)
    else:
        node = helper.make_node(name.title().replace("_", ""), ["z"], ["y"], **options)
    kind = helper.np_dtype_to_tensor_dtype(z.dtype)
    ends = (
        [helper.make_tensor_value_info(*end)] for end in [("z", kind, z.shape), ("y", kind, None)]
    )
    model = helper.make_model_gen_version(
        helper.make_graph([node], name, *ends), opset_imports=[helper.make_opsetid("", 17)]
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = fp.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return lambda: session.run(None, {"z": z})[0]


def with_sklearn(name, arrays, options):
    from sklearn._loss import HalfBinomialLoss, HalfMultinomialLoss

    z, y = arrays
    shape, weights = z.shape, options.get("sample_weight")
    if name.startswith("softmax"):
        loss = HalfMultinomialLoss(n_classes=shape[1])
    else:
        loss, z = HalfBinomialLoss(), z.ravel()
    y, weights = y.astype(z.dtype).ravel(), None if weights is None else weights.ravel()
    threads = {"n_threads": 1 if z.size < 10_000 else fp.get_num_threads()}
    divisor = len(y) if weights is None else weights.sum()

    def call():
        if name.endswith("grad_hess"):
            return tuple(a.reshape(shape) for a in loss.gradient_hessian(y, z, weights, **threads))
        if not name.endswith("and_grad"):
            return loss.loss(y, z, weights, **threads).sum() / divisor
        losses, grad = loss.loss_gradient(y, z, weights, **threads)
        grad /= divisor
        return losses.sum() / divisor, grad.reshape(shape)

    return call


def formula(name, xp, nn):
    """The function in an array library ``xp``, with its neural-network functions ``nn``."""

    def log_softmax(z, axis, temperature=1):
        return nn.log_softmax(z if temperature == 1 else z / temperature, axis)

    def expected(log_p, values, axis):
        return (xp.exp(log_p) * xp.clip(values, -1e30, None)).sum(axis)

    def reduce(losses, weights, reduction, shares=None):
        if weights is not None:
            losses, shares = losses * weights, weights if shares is None else weights * shares
        if reduction == "none":
            return losses
        return losses.mean() if shares is None else losses.sum() / shares.sum()

    def softmax_cross_entropy(
        z,
        y,
        axis,
        sample_weight=None,
        class_weight=None,
        ignore_index=None,
        label_smoothing=0,
        temperature=1,
        reduction="mean",
    ):
        z = z if temperature == 1 else z / temperature
        shares = None
        if ignore_index is not None and y.ndim < z.ndim:
            kept = y != ignore_index
            y, sample_weight = y * kept, kept if sample_weight is None else sample_weight * kept
        if class_weight is not None:
            shares = class_weight[y] if y.ndim < z.ndim else xp.moveaxis(y, axis, -1) @ class_weight
        losses = nn.cross_entropy(z, y, axis, class_weight, label_smoothing)
        return reduce(losses, sample_weight, reduction, shares)

    def categorical_cross_entropy(p, y, axis, sample_weight=None, reduction="mean"):
        logs = (y * xp.log(p)).sum(axis) if y.ndim == p.ndim else xp.log(nn.pick(p, y, axis))
        return reduce(-logs, sample_weight, reduction)

    def derivatives(p, t, weights):
        grad, hess = p - t, p * (1 - p)
        return (grad, hess) if weights is None else (grad * weights, hess * weights)

    def softmax_cross_entropy_grad_hess(z, y, axis, sample_weight=None):
        t = y if y.ndim == z.ndim else nn.one_hot(y, z, axis)
        weights = None if sample_weight is None else nn.expand_dims(sample_weight, axis)
        return derivatives(nn.softmax(z, axis), t, weights)

    def softmax_entropy(z, axis, temperature=1):
        log_p = log_softmax(z, axis, temperature)
        return -expected(log_p, log_p, axis)

    def softmax_kl_divergence(p, q, axis, temperature=1):
        log_p = log_softmax(p, axis, temperature)
        return expected(log_p, log_p - log_softmax(q, axis, temperature), axis)

    def softmax(z, axis, temperature=1):
        return nn.softmax(z if temperature == 1 else z / temperature, axis)

    def logsumexp(z, axis):
        return nn.logsumexp(z, axis)

    def sigmoid(z):
        return nn.sigmoid(z)

    def sigmoid_cross_entropy(z, t, sample_weight=None, pos_weight=None, reduction="mean"):
        return reduce(nn.sigmoid_cross_entropy(z, t, pos_weight), sample_weight, reduction)

    def sigmoid_cross_entropy_grad_hess(z, t, sample_weight=None):
        return derivatives(nn.sigmoid(z), t, sample_weight)

    def binary_cross_entropy(p, t, sample_weight=None, reduction="mean"):
        return reduce((t - 1) * xp.log1p(-p) - t * xp.log(p), sample_weight, reduction)

    return locals()[name.removesuffix("_and_grad")]


def in_their_types(name, arrays):
    """The peers want int64 class indices and binary labels as floats, and get them for free."""
    if "cross_entropy" not in name:
        return arrays
    z, y = arrays
    floats = np.float64 if z.itemsize == 8 else np.float32
    return z, y.astype(floats if y.ndim == z.ndim else np.int64, copy=False)


def with_torch(name, arrays, options, compiled):
    import torch
    from torch.nn import functional

    class nn:
        softmax, log_softmax = torch.softmax, torch.log_softmax
        logsumexp, sigmoid, expand_dims = torch.logsumexp, torch.sigmoid, torch.unsqueeze

        @staticmethod
        def pick(z, y, axis):
            return z.gather(axis, y.unsqueeze(axis)).squeeze(axis)

        @staticmethod
        def one_hot(y, z, axis):
            return (y[..., None] == torch.arange(z.shape[axis])).to(z.dtype).moveaxis(-1, axis)

        @staticmethod
        def cross_entropy(z, y, axis, weight, smoothing):
            if axis == -1 and z.ndim > 2:
                flat = z.flatten(0, -2), y.flatten(0, z.ndim - 2)
                return nn.cross_entropy(*flat, -1, weight, smoothing).view(z.shape[:-1])
            return functional.cross_entropy(
                z, y, weight, reduction="none", label_smoothing=smoothing
            )

        @staticmethod
        def sigmoid_cross_entropy(z, t, pos_weight):
            return functional.binary_cross_entropy_with_logits(
                z, t, reduction="none", pos_weight=pos_weight
            )

    def tensor(value):
        if not isinstance(value, np.ndarray | np.generic):
            return value
        if value.dtype.kind == "V":
            return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(np.asarray(value))

    function = formula(name, torch, nn)
    tensors = [tensor(array) for array in in_their_types(name, arrays)]
    options = {option: tensor(value) for option, value in options.items()}
    plain = "softmax_cross" in name and "hess" not in name and len(options) == 1
    if plain and (options["axis"] == 1 or tensors[0].ndim == 2):  # its own mean saves a call
        function, options = functional.cross_entropy, {}

    def forward(*inputs):
        if inputs[0].itemsize == 2:  # the answer is wanted to float32's accuracy
            inputs = [x.float() if x.is_floating_point() else x for x in inputs]
        return function(*inputs, **options)

    if compiled:
        torch.compiler.reset()
        forward = torch.compile(forward, dynamic=False)
    elif tensors[0].itemsize > 2:
        forward = functools.partial(function, **options)
    if not name.endswith("and_grad"):
        return functools.partial(forward, *tensors)
    logits = tensors[0].requires_grad_()

    def with_gradient():
        loss = forward(*tensors)
        return loss, torch.autograd.grad(loss.sum() if loss.ndim else loss, logits)[0]

    return with_gradient


def with_jax(name, arrays, options):
    import jax
    import jax.numpy as jnp
    import optax

    jax.config.update("jax_enable_x64", True)

    class nn:
        softmax, log_softmax = jax.nn.softmax, jax.nn.log_softmax
        logsumexp, sigmoid, expand_dims = jax.nn.logsumexp, jax.nn.sigmoid, jnp.expand_dims

        @staticmethod
        def pick(z, y, axis):
            return jnp.take_along_axis(z, jnp.expand_dims(y, axis), axis).squeeze(axis)

        @staticmethod
        def one_hot(y, z, axis):
            return jax.nn.one_hot(y, z.shape[axis], dtype=z.dtype, axis=axis)

        @staticmethod
        def cross_entropy(z, y, axis, weight, smoothing):
            if y.ndim < z.ndim and weight is None and not smoothing:
                return optax.softmax_cross_entropy_with_integer_labels(z, y, axis=axis)
            t = jnp.moveaxis(y if y.ndim == z.ndim else nn.one_hot(y, z, axis), axis, -1)
            t = optax.smooth_labels(t, smoothing) if smoothing else t
            t = t if weight is None else t * weight
            return optax.softmax_cross_entropy(jnp.moveaxis(z, axis, -1), t)

        @staticmethod
        def sigmoid_cross_entropy(z, t, pos_weight):
            if pos_weight is None:
                return optax.sigmoid_binary_cross_entropy(z, t)
            return pos_weight * t * jax.nn.softplus(-z) + (1 - t) * jax.nn.softplus(z)

    function = formula(name, jnp, nn)
    traced = {k: jnp.asarray(v) for k, v in options.items() if isinstance(v, np.ndarray)}

    @jax.jit
    def call(inputs, traced):
        z, *rest = (x.astype(np.float32) if x.dtype.itemsize == 2 else x for x in inputs)
        if not name.endswith("and_grad"):
            return function(z, *rest, **options | traced)
        loss, pull = jax.vjp(lambda z: function(z, *rest, **options | traced), z)
        return loss, pull(jnp.ones_like(loss))[0]

    inputs = [jnp.asarray(array) for array in in_their_types(name, arrays)]
    return lambda: jax.block_until_ready(call(inputs, traced))
