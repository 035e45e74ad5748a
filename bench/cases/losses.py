"""The softmax and sigmoid families, and their losses."""

import functools
import math

import ml_dtypes
import numpy as np

import fastprml as fp
from bench.cases import _loss_peers as peers
from bench.table import Case, Draw, Work, log_uniform, pick

TYPES = {"bfloat16": ml_dtypes.bfloat16}


def arranged(values, dtype, layout):
    """Rows of ``values`` as users hold them, and the axis of the classes."""
    values = values.astype(TYPES.get(dtype, dtype))
    if layout == "fortran":
        return np.asfortranarray(values), -1
    if layout == "channels":
        return np.ascontiguousarray(np.moveaxis(values, -1, 1)), 1
    if layout == "shifted":  # logits[:, :-1]
        return np.concatenate([values, values[:, :1]], 1)[:, :-1], -1
    return values, -1


def make_logits(rng, shape, dtype, layout="C", rows="ordinary"):
    z = rng.standard_normal(shape, np.float32)
    if rows == "masked":
        z[..., 1:][rng.random(z[..., 1:].shape, np.float32) < 0.5] = -np.inf
    elif rows == "confident":
        z.reshape(-1, shape[-1])[1:, 0] += 40  # one doubtful row gives the answers a scale
    elif rows == "subnormal":
        z.reshape(-1, shape[-1])[1:, 0] += 725 if dtype == "float64" else 95
    return arranged(z, dtype, layout)


def work(name, arrays, options, outputs):
    """``fp.<name>(*arrays, **options)`` beside its peers. ``outputs`` counts full-size results."""
    single = arrays[0].itemsize <= 4
    return Work(
        ours=functools.partial(getattr(fp, name), *arrays, **options),
        numpy=peers.with_numpy(name, arrays, options),
        inputs=(*arrays, *(v for v in options.values() if isinstance(v, np.ndarray))),
        peers=peers.libraries(name, arrays, options),
        output_bytes=outputs * arrays[0].size * (4 if single else 8),
        tolerance=2e-3 if single else 1e-9,
    )


def unlabelled(rng, name, shape, dtype="float32", layout="C", rows="ordinary", **options):
    z, axis = make_logits(rng, shape, dtype, layout, rows)
    arrays = (z, make_logits(rng, shape, dtype, layout)[0]) if "kl" in name else (z,)
    options = options if name == "sigmoid" else options | {"axis": axis}
    return work(name, arrays, options, name in ("softmax", "log_softmax", "sigmoid"))


def count_outputs(name):
    return name.endswith("and_grad") + 2 * name.endswith("grad_hess")


def categorical(
    rng, name, shape, dtype="float32", layout="C", rows="ordinary", labels="int64", using=()
):
    z, axis = make_logits(rng, shape, dtype, layout, rows)
    wide = "float64" if dtype == "float64" else "float32"
    if name == "categorical_cross_entropy":
        z = arranged(fp.softmax(rng.standard_normal(shape, wide)), wide, layout)[0]
    if labels == "soft":
        y = arranged(fp.softmax(rng.standard_normal(shape, wide)), wide, layout)[0]
    else:
        y = rng.integers(shape[-1] if rows == "ordinary" else 1, size=shape[:-1]).astype(labels)
        if rows in ("confident", "subnormal"):  # some mistakes, or the peers' losses are all 0
            y.flat[::10] = 1
    offered = {
        "sample_weight": rng.random(shape[:-1], wide) + 0.5,
        "class_weight": rng.random(shape[-1], wide) + 0.5,
        "label_smoothing": 0.1,
        "temperature": 2.0,
        "ignore_index": -100,
        "reduction": "none",
    }
    if "ignore_index" in using and labels != "soft":
        y.flat[1::10] = -100
    options = {"axis": axis} | {option: offered[option] for option in using}
    return work(name, (z, y), options, count_outputs(name))


def binary(rng, name, shape, dtype="float32", layout="C", rows="ordinary", labels=None, using=()):
    z = make_logits(rng, shape, dtype, layout, rows)[0]
    wide = "float64" if dtype == "float64" else "float32"
    if name == "binary_cross_entropy":
        z = arranged(rng.uniform(0.01, 0.99, shape), wide, layout)[0]
    t = rng.random(shape, wide)
    t = t if labels == "soft" else t < 0.5
    t = arranged(t, wide if labels in ("soft", None) else labels, layout)[0]
    offered = {
        "sample_weight": arranged(rng.random(shape, wide) + 0.5, wide, layout)[0],
        "pos_weight": rng.random(z.shape[-1] if z.ndim > 1 else (), wide) + 0.5,
        "reduction": "none",
    }
    options = {option: offered[option] for option in using}
    return work(name, (z, t), options, count_outputs(name) + ("reduction" in using))


def scores(rng, shape, dtype="float32", top_k=20, name="score_predictions"):
    z, y = make_logits(rng, shape, dtype)[0], rng.integers(shape[-1], size=shape[:-1])
    top_k = min(top_k, shape[-1])

    def ours():
        found = fp.score_predictions(z, y, top_k=top_k)
        return *found[:3], found.top_log_probabilities  # peers put ties in any order

    def formula(z, y):
        log_p, y = z.log_softmax(-1), y[..., None]
        entropy, rank = -(log_p.exp() * log_p).sum(-1), (z > z.gather(-1, y)).sum(-1)
        return log_p.gather(-1, y)[..., 0], rank, entropy, log_p.topk(top_k).values

    return Work(ours, None, (z, y), eager_and_compiled(formula, (z, y)), tolerance=2e-3)


def distillation(rng, shape, dtype="float32", name="softmax_kl_divergence_and_grad"):
    p, q = (make_logits(rng, shape, dtype)[0] for _ in range(2))

    def formula(q, p):
        log_p, log_q = (p / 2).log_softmax(-1), (q / 2).log_softmax(-1)
        return (log_p.exp() * (log_p - log_q)).sum(-1).mean()

    ours = functools.partial(fp.softmax_kl_divergence_and_grad, p, q, temperature=2.0)
    return Work(ours, None, (p, q), eager_and_compiled(formula, (q, p), 1), q.nbytes, 2e-3)


def linear(rng, shape, dtype="float32", name="linear_cross_entropy_and_grad"):
    rows, features, classes = shape
    x, w = (rng.standard_normal((n, features), dtype) for n in (rows, classes))
    w /= math.sqrt(features)
    y, trained = rng.integers(classes, size=rows), 2 * name.endswith("and_grad")

    def ours():
        found = getattr(fp, name)(x, w, y)
        return found[:3] if trained else found

    def formula(x, w, y):
        from torch.nn.functional import cross_entropy

        return cross_entropy(x @ w.T, y)

    others = eager_and_compiled(formula, (x, w, y), trained)
    return Work(ours, None, (x, w, y), others, bool(trained) * (x.nbytes + w.nbytes), 1e-4)


def eager_and_compiled(formula, arrays, trained=0):
    """PyTorch's two ways to run ``formula``, with gradients by the first ``trained`` arrays."""

    def prepare(compiled):
        import torch

        torch.compiler.reset()
        function = torch.compile(formula, dynamic=False) if compiled else formula
        tensors = [torch.as_tensor(array).detach() for array in arrays]
        leaves = [tensor.requires_grad_() for tensor in tensors[:trained]]

        def call():
            result = function(*tensors)
            return (result, *torch.autograd.grad(result, leaves)) if leaves else result

        return call

    return {"PyTorch": lambda: prepare(False), "torch.compile": lambda: prepare(True)}


LINEAR = ("linear_cross_entropy", "linear_cross_entropy_and_grad")
LOSSES = ("softmax_cross_entropy", "softmax_cross_entropy_and_grad")
UNLABELLED = ("softmax", "log_softmax", "logsumexp", "softmax_entropy", "softmax_kl_divergence")
BOTH = ("float32", "float64")
SHAPES = [(8192, 1000), (10**6, 2), (10**6, 3), (10**6, 10), (10**5, 100), (256, 1000)]
VOCABULARY = (1024, 50257)
VARIANTS = {
    "soft targets": {"shape": (8192, 1000), "labels": "soft"},
    "weights, smoothing": {"shape": (8192, 1000), "using": ("class_weight", "label_smoothing")},
    "class axis 1": {"shape": (8, 256, 256, 21), "layout": "channels"},
    "float16": {"shape": VOCABULARY, "dtype": "float16"},
    "bfloat16": {"shape": VOCABULARY, "dtype": "bfloat16"},
}


def case(build, name, note="", target=2, **parameters):
    shape = list(parameters["shape"])
    if parameters.get("layout") == "channels":
        shape.insert(1, shape.pop())
    size = " × ".join(map(str, shape))
    title = f"{name}, {size}, {note or parameters.get('dtype', 'float32')}"
    return Case(title, build, {"name": name, **parameters}, target)


CASES = [
    *(case(categorical, n, shape=s, dtype=d) for s in SHAPES for d in BOTH for n in LOSSES),
    *(case(categorical, n, shape=VOCABULARY) for n in LOSSES),
    *(case(categorical, n, target=1, shape=(32, 10)) for n in LOSSES),
    *(case(categorical, n, note, **variant) for note, variant in VARIANTS.items() for n in LOSSES),
    *(
        case(binary, "sigmoid_cross_entropy_and_grad", shape=(n,), dtype=d)
        for n in (10**7, 1000)
        for d in BOTH
    ),
    *(
        case(
            categorical,
            "softmax_cross_entropy_grad_hess",
            f"{d}, {layout}",
            shape=(10**6, 5),
            dtype=d,
            labels=d,
            layout=layout,
        )
        for d in BOTH
        for layout in ("C", "fortran")
    ),
    *(case(unlabelled, n, shape=VOCABULARY) for n in UNLABELLED),
    case(scores, "score_predictions", "top 20", {"torch.compile": 8}, shape=(1024, 151_936)),
    case(
        distillation, "softmax_kl_divergence_and_grad", "", {"torch.compile": 5}, shape=VOCABULARY
    ),
    *(case(linear, name, shape=(2048, 768, 50257)) for name in LINEAR),
]


def draw_array(rng, size):
    width = log_uniform(rng, 2, min(250_000, size))
    width = pick(rng, width, width, width, min(size, pick(rng, 2, 3, 5, 10)), min(size, width) | 1)
    rows = max(1, size // width)
    layout = pick(rng, "C", "C", "C", "fortran", "channels", "shifted")
    batch = log_uniform(rng, 1, math.isqrt(rows))
    return {
        "shape": (batch, rows // batch, width)
        if layout in ("channels", "shifted")
        else (rows, width),
        "dtype": pick(rng, *BOTH, *BOTH, "float16", "bfloat16"),
        "layout": layout,
        "rows": pick(rng, *["ordinary"] * 5, "masked", "confident", "subnormal"),
    }


def draw(build, name, labels=(), options=(), **extra):
    def parameters(rng, size):
        drawn = {"name": name} | draw_array(rng, size)
        if labels:
            drawn["labels"] = pick(rng, *labels)
            drawn["using"] = tuple(option for option in options if rng.random() < 0.25)
            if drawn["rows"] == "masked":  # or the loss is infinite, and most peers give NaN
                drawn["rows"] = "ordinary" if drawn["using"] or build is binary else "masked"
        return drawn | {option: value for option, value in extra.items() if rng.random() < 0.3}

    return Draw(name, build, parameters, largest=10**8 if build is unlabelled else 5 * 10**7)


def draw_rows(rng, size):
    width = log_uniform(rng, 2, min(250_000, size))
    return {"shape": (max(1, size // width), width), "dtype": pick(rng, *BOTH)}


def draw_layer(name, rng, size):
    drawn = draw_rows(rng, size)
    rows, classes = drawn["shape"]
    features = log_uniform(rng, 2, min(1024, 10**7 // max(rows, classes)))
    return drawn | {"name": name, "shape": (rows, features, classes)}


CLASS_LABELS = ("int64", "int64", "int32", "float32", "soft")
BINARY_LABELS = (None, None, "int64", "bool", "soft")
WEIGHTS = ("sample_weight",)
EVERY_OPTION = ("class_weight", "ignore_index", "label_smoothing", "temperature", "reduction")

DRAWS = [
    Draw("score_predictions", scores, draw_rows),
    Draw("softmax_kl_divergence_and_grad", distillation, draw_rows, 5 * 10**7),
    *(Draw(name, linear, functools.partial(draw_layer, name), 10**7) for name in LINEAR),
    *(draw(unlabelled, name, temperature=0.7) for name in UNLABELLED if name != "logsumexp"),
    *(draw(unlabelled, name) for name in ("logsumexp", "sigmoid")),
    *(draw(categorical, name, CLASS_LABELS, WEIGHTS + EVERY_OPTION) for name in LOSSES),
    draw(categorical, "softmax_cross_entropy_grad_hess", CLASS_LABELS, WEIGHTS),
    draw(categorical, "categorical_cross_entropy", CLASS_LABELS, (*WEIGHTS, "reduction")),
    *(
        draw(binary, name, BINARY_LABELS, (*WEIGHTS, "pos_weight", "reduction"))
        for name in ("sigmoid_cross_entropy", "sigmoid_cross_entropy_and_grad")
    ),
    draw(binary, "sigmoid_cross_entropy_grad_hess", BINARY_LABELS, WEIGHTS),
    draw(binary, "binary_cross_entropy", BINARY_LABELS, (*WEIGHTS, "reduction")),
]
