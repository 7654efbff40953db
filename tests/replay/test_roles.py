"""Real loops under PyTorch's profiler: the advice follows from what the code is to the step."""

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import stallmap


def in_pairs(scores):
    total = 0
    for row in scores:
        for other in scores:
            total = total + (row - other).pow(2).sum() / sum(range(20_000))
    return total


def jitter(rows):
    return rows + sum(range(1_000_000)) / 1e15


def advice_on(name, folder, before=lambda rows: rows, after=lambda scores: 0):
    model = torch.nn.Linear(64, 8)
    steps = torch.profiler.schedule(wait=0, warmup=1, active=3, repeat=1)
    with torch.profiler.profile(schedule=steps, with_stack=True) as profiler:
        for (rows,) in DataLoader(TensorDataset(torch.ones(4 * 16, 64)), 16):
            scores = model(before(rows))
            (scores.sum() + after(scores)).backward()
            profiler.step()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    return next(own for own in stallmap.diagnose(folder) if name in own.title)


@pytest.mark.parametrize("in_the_loss", [True, False])
def test_a_loop_in_the_loss_is_not_made_rarer_and_its_backward_pass_counts(in_the_loss, tmp_path):
    def after(scores):
        return in_pairs(scores if in_the_loss else scores.detach())

    finding = advice_on("in_pairs", tmp_path, after=after)
    assert ("less often" in finding.advice) != in_the_loss
    assert ("Its backward pass takes" in finding.evidence[1]) == in_the_loss


@pytest.mark.parametrize("place", ["before", "after"])
def test_code_between_the_loader_and_the_model_may_prepare_the_batch(place, tmp_path):
    does = jitter if place == "before" else lambda scores: jitter(scores).sum()
    advice = advice_on("jitter", tmp_path, **{place: does}).advice
    assert ("collate_fn" in advice) == (place == "before")


def test_a_lambda_is_a_line_and_no_function_to_call(tmp_path):
    finding = advice_on("<lambda>", tmp_path, after=lambda _: sum(range(1_000_000)))
    assert finding.advice.startswith("Run that line less often")
