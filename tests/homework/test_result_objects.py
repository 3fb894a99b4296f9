"""A model may return its scores inside an object."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn as nn

pytestmark = pytest.mark.skipif(torch.__version__ < "2.2", reason="needs torch 2.2")


class Wrapping(nn.Linear):
    def forward(self, x):
        return SimpleNamespace(scores=super().forward(x))


@pytest.mark.parametrize("trains", [True, False])
def test_training_through_a_result_object_is_not_taken_for_validation(trains):
    from dm_labs.recording.forwards import ForwardRecorder

    recorder = ForwardRecorder()
    with recorder.observing():
        loss = Wrapping(4, 2)(torch.randn(3, 4)).scores.sum()
    if trains:
        loss.backward()
    assert recorder.latest.is_trained == trains
