import itertools
import math
from functools import partial

import pytest

import fastprml as fp
from fastprml._run.memory import STORE

torch = pytest.importorskip("torch")
F = torch.nn.functional
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
ours = pytest.importorskip("fastprml.torch")
REDUCTIONS = ["mean", "sum", "none"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_as_pytorch(name, logits, *arguments, **options):
    results = []
    for module in (ours, F):
        leaf = logits.clone().requires_grad_()
        loss = getattr(module, name)(leaf, *arguments, **options)
        upstream = torch.linspace(-1.5, 2, loss.numel(), dtype=loss.dtype).reshape(loss.shape)
        loss.backward(upstream)
        results.append((loss, leaf.grad, getattr(module, name)(logits, *arguments, **options)))
    torch.testing.assert_close(*results, equal_nan=True)


@pytest.mark.parametrize("shape", [(5,), (7, 5), (3, 5, 4), (2, 5, 3, 4), (0, 5)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("soft", [False, True])
def test_cross_entropy_is_pytorchs_for_every_argument(shape, dtype, soft):
    axis = min(1, len(shape) - 1)
    logits = 3 * torch.randn(shape, dtype=dtype)
    target = torch.randn(shape, dtype=dtype).softmax(axis)
    for weight, smoothing, ignore, reduction in itertools.product(
        [None, torch.rand(5, dtype=dtype)], [0, 0.2], [-100] if soft else [-100, 2], REDUCTIONS
    ):
        assert_same_as_pytorch(
            "cross_entropy",
            logits,
            target if soft else target.argmax(axis),
            weight,
            ignore_index=ignore,
            reduction=reduction,
            label_smoothing=smoothing,
        )


@pytest.mark.parametrize("shape", [(), (6,), (4, 3), (2, 4, 3), (0, 3)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_binary_cross_entropy_is_pytorchs_for_every_argument(shape, dtype):
    logits, target = 3 * torch.randn(shape, dtype=dtype), torch.rand(shape, dtype=dtype)
    weights = [None, torch.rand(shape[-1:], dtype=dtype), torch.rand(shape, dtype=dtype)]
    for weight, pos_weight, reduction in itertools.product(weights, weights, REDUCTIONS):
        options = {"weight": weight, "pos_weight": pos_weight, "reduction": reduction}
        assert_same_as_pytorch("binary_cross_entropy_with_logits", logits, target, **options)


@pytest.mark.filterwarnings("ignore:size_average and reduce")
@pytest.mark.parametrize("size_average", [None, True, False])
@pytest.mark.parametrize("reduce", [None, True, False])
def test_the_older_flags(size_average, reduce):
    flags = {"size_average": size_average, "reduce": reduce, "reduction": "sum"}
    assert_same_as_pytorch("cross_entropy", torch.randn(4, 3), torch.tensor([0, 1, 2, 1]), **flags)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_everything_ignored_and_other_corners(reduction):
    for logits, target in [
        (torch.randn(2, 3), torch.tensor([-100, -100])),
        (torch.randn(2, 3), torch.tensor([1, 2], dtype=torch.uint8)),
        (torch.randn(2, 1), torch.tensor([0, 0])),
        (torch.randn(2, 3), torch.eye(3, dtype=torch.float64)[:2]),
    ]:
        assert_same_as_pytorch("cross_entropy", logits, target, reduction=reduction)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_float32_rounded_once(dtype):
    logits, target = torch.randn(9, 40).to(dtype).requires_grad_(), torch.randint(40, (9,))
    loss, exact = ours.cross_entropy(logits, target), F.cross_entropy(logits.float(), target)
    torch.testing.assert_close(loss, exact.to(dtype))
    torch.testing.assert_close(
        torch.autograd.grad(loss, logits), torch.autograd.grad(exact, logits)
    )
    with torch.autocast("cpu", dtype):
        torch.testing.assert_close(
            ours.cross_entropy(logits, target), F.cross_entropy(logits, target)
        )


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_gradcheck(reduction):
    logits = torch.randn(4, 3, 2, dtype=torch.float64, requires_grad=True)
    classes, labels = torch.randint(3, (4, 2)), torch.rand(4, 3, 2, dtype=torch.float64)
    weight = torch.rand(3, dtype=torch.float64)
    assert torch.autograd.gradcheck(
        lambda z: (
            ours.cross_entropy(z, classes, weight, reduction=reduction, label_smoothing=0.1),
            ours.binary_cross_entropy_with_logits(z, labels, weight[:2], reduction=reduction),
        ),
        logits,
    )


def test_a_second_backward_is_not_spoilt_by_the_first():
    logits = torch.zeros(1, 2, requires_grad=True)
    loss = ours.cross_entropy(logits, torch.tensor([0]))
    (3 * loss).backward(retain_graph=True)
    loss.backward()
    assert logits.grad.tolist() == [[-2, 2]]


def test_pytorchs_numerical_faults_are_not_copied():
    confident = torch.tensor([[45.0, 0]], dtype=torch.float64)
    assert ours.cross_entropy(confident, torch.tensor([0])).item() == pytest.approx(
        math.exp(-45), rel=1e-13, abs=0
    )
    masked = ours.cross_entropy(torch.tensor([[0, -math.inf, 0]]), torch.tensor([[0.5, 0, 0.5]]))
    assert masked.item() == pytest.approx(math.log(2))


def test_what_is_unsupported_raises():
    logits, target = torch.zeros(2, 2, requires_grad=True), torch.eye(2)
    with pytest.raises(ValueError, match="input is on the device meta"):
        ours.cross_entropy(logits.to("meta"), target)
    with pytest.raises(ValueError, match="target requires a gradient"):
        ours.cross_entropy(logits, target.clone().requires_grad_())
    with pytest.raises(ValueError, match="sum"):
        ours.cross_entropy(logits, 2 * target)
    with pytest.raises(RuntimeError, match="twice"):
        torch.autograd.functional.hessian(lambda z: ours.cross_entropy(z, target), logits)


def test_a_gradient_that_vmap_hides_is_refused():
    z, target = torch.zeros(3, 2, 2, requires_grad=True), torch.tensor([0, 1])
    for loss in (ours.cross_entropy, lambda z, y: ours.linear_cross_entropy(z, torch.eye(2), y)):
        with pytest.raises(RuntimeError, match="under vmap"):
            torch.vmap(loss, (0, None))(z, target).sum().backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tangent_is_refused_and_not_dropped():
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.zeros(1, 2), torch.ones(1, 2))
        with pytest.raises(RuntimeError, match="jvp"):
            ours.cross_entropy(dual, torch.tensor([0]))


def test_a_tangent_on_the_target_is_refused():
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.eye(2), torch.ones(2, 2))
        with pytest.raises(RuntimeError, match="target has a tangent"):
            ours.cross_entropy(torch.zeros(2, 2), dual)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_odd_targets_that_pytorch_takes(reduction):
    certain = torch.zeros(1, 200).index_fill(1, torch.tensor(156), 1000)
    target = torch.tensor([156], dtype=torch.uint8)  # which -100 wraps to
    assert_same_as_pytorch("cross_entropy", certain, target, reduction=reduction)
    row, target = torch.randn(3), torch.tensor([1])
    got = ours.cross_entropy(row, target, reduction=reduction)
    torch.testing.assert_close(got, F.cross_entropy(row, target[0], reduction=reduction))


def test_a_lone_float64_logit_keeps_its_digits():
    logit = torch.tensor(-1.0, dtype=torch.float64, requires_grad=True)
    ours.binary_cross_entropy_with_logits(logit, torch.tensor(0.0)).backward()
    assert logit.grad.item() == pytest.approx(0.2689414213699951, rel=1e-15)


def test_changes_after_the_forward_pass_do_not_reach_the_gradient():
    leaf, target = torch.zeros(1, 2, requires_grad=True), torch.tensor([0])
    logits = leaf * 1
    loss = ours.cross_entropy(logits, target)
    logits /= 2
    loss.backward(retain_graph=True)
    target[0] = 1
    loss.backward(retain_graph=True)
    loss.backward()
    assert leaf.grad.tolist() == [[-1.5, 1.5]]


def test_the_core_refuses_to_drop_a_gradient():
    student = torch.zeros(2, 3, requires_grad=True) * 1
    with pytest.raises(ValueError, match=r"fastprml\.torch"):
        fp.softmax_kl_divergence(torch.zeros(2, 3), student)
    with pytest.raises(ValueError, match="requires a gradient"):
        fp.softmax(student, out=student)
    with pytest.raises(ValueError, match="p_logits requires a gradient"):
        ours.softmax_kl_divergence(student, student)
    with pytest.raises(ValueError, match="temperature requires a gradient"):
        ours.softmax_kl_divergence(student.detach(), student, temperature=student.exp().sum())


def test_modules_are_pytorchs():
    z, weight = torch.randn(6, 3), torch.rand(3)
    for name, target, options in [
        ("CrossEntropyLoss", torch.arange(6) % 3, {"ignore_index": 1, "label_smoothing": 0.1}),
        ("BCEWithLogitsLoss", torch.rand(6, 3), {"pos_weight": 1 + weight, "reduction": "none"}),
    ]:
        own, theirs = (getattr(home, name)(weight, **options) for home in (ours, torch.nn))
        own.load_state_dict(theirs.state_dict())
        torch.testing.assert_close(own(z, target), theirs(z, target))


def with_gradients(function, *tensors):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    loss = function(*leaves)
    upstream = torch.linspace(-1.5, 2, loss.numel(), dtype=loss.dtype).reshape(loss.shape)
    return loss, torch.autograd.grad(loss, leaves, upstream)


def pytorchs_divergence(p, q, temperature=1.0, reduction="mean"):
    log_q, p = (q / temperature).log_softmax(-1), (p / temperature).softmax(-1)
    losses = F.kl_div(log_q, p, reduction="none").sum(-1)
    return losses if reduction == "none" else getattr(losses, reduction)()


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(5,), (7, 5), (2, 3, 70), (0, 5)], ids=str)
def test_distillation_is_pytorchs(shape, reduction):
    teacher, student = torch.randn(2, *shape)
    teacher[..., 0] = -math.inf
    own, theirs = (
        partial(function, teacher, temperature=2, reduction=reduction)
        for function in (ours.softmax_kl_divergence, pytorchs_divergence)
    )
    torch.testing.assert_close(
        (own(student), with_gradients(own, student)),
        (theirs(student), with_gradients(theirs, student)),
        equal_nan=True,
    )


def two_steps(x, w, target, linear_bias, **options):
    logits = F.linear(x, w.flatten(0, -2), linear_bias.flatten())
    return F.cross_entropy(logits.view(*x.shape[:-1], *w.shape[:-1]), target, **options)


def linear(module, target, **options):
    older = module is F and not hasattr(F, "linear_cross_entropy")
    function = two_steps if older else module.linear_cross_entropy
    return lambda x, w, b: function(x, w, target, linear_bias=b, **options)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(
    ("rows", "classes"), [((), (5,)), ((9,), (5,)), ((0,), (5,)), ((9,), (5, 2))], ids=str
)
def test_linear_cross_entropy_is_pytorchs(rows, classes, soft, reduction):
    layer = torch.randn(*rows, 4), torch.randn(*classes, 4), torch.randn(classes)
    target = torch.randn(rows + classes).softmax(len(rows))
    if not soft:
        target = target.argmax(len(rows))
        target[target == 1] = -100
    for weight, smoothing in itertools.product([None, torch.rand(5)], [0, 0.2]):
        options = {"weight": weight, "label_smoothing": smoothing, "reduction": reduction}
        own, theirs = (linear(module, target, **options) for module in (ours, F))
        torch.testing.assert_close(
            (own(*layer), with_gradients(own, *layer)),
            (theirs(*layer), with_gradients(theirs, *layer)),
            equal_nan=True,
        )


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("buffer", [10**7, 50_000, 8000], ids=["whole", "few chunks", "many"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_half_precision_layer_is_about_as_accurate_as_pytorchs(
    dtype, buffer, reduction, monkeypatch
):
    monkeypatch.setattr("fastprml.torch._tensors._CHUNK_BYTES", buffer)
    monkeypatch.setattr("fastprml.torch._tensors._TILE_SIZE", 800)
    layer = [t.to(dtype) for t in (torch.randn(400, 16), torch.randn(99, 16) / 4, torch.randn(99))]
    target = torch.randint(99, (400,)).index_fill(0, torch.arange(0, 400, 5), -100)
    own, theirs = (linear(module, target, reduction=reduction) for module in (ours, F))
    exact = with_gradients(theirs, *(tensor.double() for tensor in layer))
    loss, grads = with_gradients(own, *layer)
    for got, wanted in zip((loss, *grads), (exact[0], *exact[1]), strict=True):
        assert got.dtype == dtype
        assert (got - wanted).norm() < torch.finfo(dtype).eps * wanted.norm()


def every_loss(module, divergence, x, w, b):
    target = (torch.arange(len(x)) % 7).index_fill(0, torch.tensor(1), -100)
    z = F.linear(x, w, b)
    return (
        module.cross_entropy(z, target, label_smoothing=0.1)
        + module.binary_cross_entropy_with_logits(z, torch.full(z.shape, 0.25))
        + 4 * divergence(torch.ones_like(z).cumsum(1) / 8, z, temperature=2.0)
        + linear(module, target)(x, w, b)
        + linear(module, target, reduction="none")(x, w, b).square().mean()
    )


OURS = partial(every_loss, ours, ours.softmax_kl_divergence)
THEIRS = partial(every_loss, F, lambda p, q, **o: pytorchs_divergence(p.float(), q.float(), **o))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda f: f, id="eager"),
        pytest.param(lambda f: partial(checkpoint, f, use_reentrant=False), id="checkpoint"),
        pytest.param(
            partial(torch.compile, fullgraph=True, dynamic=True, backend="aot_eager"), id="traced"
        ),
        pytest.param(
            partial(torch.compile, fullgraph=True), id="compiled", marks=pytest.mark.process
        ),
    ],
)
def test_a_step_with_every_loss(wrap, autocast):
    layer = torch.randn(12, 8), torch.randn(70, 8) / 3, torch.randn(70)
    torch.compiler.reset()
    with torch.autocast("cpu", enabled=autocast):
        loss, grads = with_gradients(wrap(OURS), *layer)
        wanted = with_gradients(THEIRS, *layer)
    assert loss.dtype == torch.float32
    tolerance = 2 * torch.finfo(torch.bfloat16).eps if autocast else 1e-5
    for got, other in zip((loss, *grads), (wanted[0], *wanted[1]), strict=True):
        assert (got - other).norm() < tolerance * other.norm()


def test_every_backward_gives_the_same():
    layer = [t.requires_grad_() for t in (torch.randn(12, 8), torch.randn(7, 8), torch.randn(7))]
    loss = 3 * OURS(*layer)
    first = [grad.clone() for grad in torch.autograd.grad(loss, layer, retain_graph=True)]
    loss.backward(retain_graph=True)
    loss.backward()
    torch.testing.assert_close([t.grad for t in layer], [2 * grad for grad in first])


def test_checkpointing_frees_the_gradient():
    logits, target = torch.zeros(600, 1000, requires_grad=True), torch.zeros(600, dtype=int)
    STORE.kept.clear()
    loss = checkpoint(ours.cross_entropy, logits, target, use_reentrant=False)
    assert [len(block) for block, _ in STORE.kept.values()] == [logits.nbytes]
    loss.backward()
    assert logits.grad[0, 0].item() == pytest.approx(-0.999 / 600)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_opcheck(dtype, reduction):
    z, x, w = (torch.randn(shape, dtype=dtype).T for shape in [(70, 6), (4, 6), (4, 70)])
    target, soft, last = torch.arange(6), torch.rand(6, 70), (reduction, dtype, True)
    z, x, w = (tensor.requires_grad_() for tensor in (z, x, w))
    wanted = reduction != "none", reduction != "none", False
    for name, arguments in {
        "cross_entropy": (z, target, None, -100, 0.1, *last),
        "binary_cross_entropy_with_logits": (z, soft, None, soft[0], *last),
        "softmax_kl_divergence": (z, soft, 2.0, *last),
        "linear_cross_entropy": (x, w, None, target, None, 2, 0.0, None, *last[:2], *wanted),
    }.items():
        torch.library.opcheck(getattr(torch.ops.fastprml, name).default, arguments)
