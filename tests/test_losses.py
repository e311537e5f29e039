import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from depthtrials import InputError, losses
from depthtrials.study.draws import draw


def maps(*values):
    return torch.tensor(values, dtype=torch.float32).view(1, 1, 1, -1)


def value_and_gradient(loss, prediction, *rest):
    prediction = prediction.clone().requires_grad_()
    value = loss(prediction, *rest)
    value.backward()
    return value.detach(), prediction.grad


def test_the_reference_covers_every_loss(reference):
    assert {case["name"] for case in reference["losses"]["losses"]} == set(losses.names())


@pytest.mark.parametrize("holes", [False, True])
def test_values_match_the_authors_code(reference, holes):
    given = reference["losses"]
    prediction, target = (torch.tensor(given[key])[:, None] for key in ("prediction", "target"))
    mask = None
    if holes:
        prediction, target = (
            torch.nn.functional.pad(each, (1, 2, 0, 1), value=math.nan)
            for each in (prediction, target)
        )
        mask = target.isfinite()
    for case in given["losses"]:
        value = losses.create(case["name"], **case["parameters"])(prediction, target, mask)
        assert value.item() == pytest.approx(case["value"], abs=1e-5), case


@pytest.mark.parametrize("slot", [None, 0, 1], ids=["default", "draw0", "draw1"])
@pytest.mark.parametrize("name", losses.names())
class TestContract:
    @pytest.fixture
    def loss(self, name, slot):
        drawn = {} if slot is None else draw(losses.search_space(name), 0, slot)
        return losses.create(name, **drawn)

    @pytest.fixture
    def batch(self):
        random = torch.Generator().manual_seed(0)
        prediction, target = 0.5 + 8 * torch.rand(2, 3, 1, 8, 9, generator=random)
        return prediction, target, torch.rand(3, 1, 8, 9, generator=random) > 0.3

    @pytest.mark.parametrize("junk", [math.nan, math.inf, 0.0, -3.0, 1e30])
    def test_a_hole_changes_neither_value_nor_gradient(self, loss, batch, junk):
        prediction, target, mask = batch
        value, gradient = value_and_gradient(loss, *batch)
        spoilt = value_and_gradient(
            loss, prediction.where(mask, junk), target.where(mask, junk), mask
        )
        assert torch.equal(value, spoilt[0])
        assert torch.equal(gradient, spoilt[1])
        assert not gradient[~mask].any()

    def test_a_target_of_zero_is_a_hole_without_a_mask(self, loss):
        assert loss(maps(1, 1), maps(0, 2)) == loss(maps(1), maps(2))

    def test_is_finite_and_least_at_the_target(self, loss, batch):
        _, target, mask = batch
        value, gradient = value_and_gradient(loss, target, target, mask)
        assert gradient.isfinite().all()
        assert 0 <= value < loss(target + 3, target, mask)

    def test_an_empty_mask_gives_zero(self, loss, batch):
        value, gradient = value_and_gradient(loss, *batch[:2], torch.zeros_like(batch[2]))
        assert value == 0
        assert not gradient.any()

    def test_is_the_mean_over_the_images_that_have_depth(self, loss, batch):
        prediction, target, mask = batch
        mask[0], mask[1] = False, False
        mask[1, 0, 0, 0] = True
        value, gradient = value_and_gradient(loss, prediction, target, mask)
        alone = [loss(prediction[[i]], target[[i]], mask[[i]]) for i in (1, 2)]
        assert value.item() == pytest.approx(sum(alone).item() / 2, rel=1e-5)
        assert gradient.isfinite().all()

    def test_a_step_down_the_gradient_lowers_it(self, loss, batch):
        _, target, mask = batch
        prediction = target + 3 + batch[0] / 10
        value, gradient = value_and_gradient(loss, prediction, target, mask)
        assert loss(prediction - 0.05 * gradient / gradient.abs().max(), target, mask) < value

    def test_is_float32_under_half_precision(self, loss, batch):
        with torch.autocast("cpu", torch.float16):
            value = loss(torch.full_like(batch[0], 60_000).half(), *batch[1:])
        assert (value.dtype, value.shape) == (torch.float32, ())
        assert value.isfinite()

    def test_a_diverged_prediction_is_not_hidden(self, loss, batch):
        assert not loss(torch.full_like(batch[0], math.nan), *batch[1:]).isfinite()


def test_the_threshold_carries_no_gradient():
    _, gradient = value_and_gradient(losses.create("huber", c=0.5), maps(2, 5), maps(1, 1))
    assert gradient.flatten().tolist() == [0.25, 0.5]  # r / t and 1, over two pixels


@pytest.mark.parametrize(("alpha", "near"), [(0, 1e-5), (2, 2 - 1e-7)])
def test_barron_is_continuous_at_its_limits(alpha, near):
    r = np.array([0.1, 0.7, 3.0]) / 0.5
    b = abs(near - 2)
    printed = (b / near * ((r**2 / b + 1) ** (near / 2) - 1)).mean()
    for value in (alpha, near):
        result = losses.create("barron", alpha=value)(maps(1.1, 1.7, 4), maps(1, 1, 1))
        assert result.item() == pytest.approx(printed, rel=1e-4)


@given(st.floats(0, 4), st.floats(0, 1), st.floats(0, 2))
def test_fosl_is_osl_integrated_over_the_level_cuts(residual, epsilon, width):
    levels = np.linspace(0, 1, 2001)
    integral = integrate.trapezoid((residual - epsilon - width * levels).clip(min=0), levels)
    value = losses.create("fosl_l1", epsilon=epsilon, width=width)(maps(1 + residual), maps(1))
    assert value.item() == pytest.approx(integral, abs=1e-5)


def test_growth_widens_the_interval_with_depth():
    loss = losses.create("osl_l1", epsilon=0.1, growth=0.05)
    assert loss(maps(2, 5), maps(1, 4)).item() == pytest.approx((0.85 + 0.1) / 2)


@pytest.mark.parametrize(("keep", "kept"), [(0.29, 29), (0.001, 1), (1, 100)])
def test_trim_keeps_the_floor_of_its_share(keep, kept):
    value = losses.create("trim", keep=keep)(maps(*range(101, 1, -1)), maps(*[1] * 100))
    assert value.item() == pytest.approx((kept + 1) / 2)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("osl_1", {}, 'Did you mean "osl_l1"'),
        ("huber", {"k": 1}, 'Unknown parameter "k"'),
        ("trim", {"keep": 1.5}, "at most 1"),
        ("barron", {"c": math.nan}, "finite number"),
        ("fosl_l1", {"delta": 1, "width": 1}, "not both"),
        ("fosl_l1", {"epsilon": 0.7}, "below epsilon"),
    ],
)
def test_bad_parameters_are_named(name, parameters, message):
    with pytest.raises(InputError, match=message):
        losses.create(name, **parameters)


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(InputError, match="B, 1, H, W"):
        losses.create("l1")(torch.ones(2, 1, 4, 4), torch.ones(2, 4, 4))
