import pytest
import torch

from dm03_encoder_sublayer import SublayerConnection


@pytest.mark.parametrize("options, last", [({}, 1.4744), ({"norm_first": True}, 5.8)])
def test_the_norm_stands_where_the_formula_says(options, last):
    output = SublayerConnection(4, 0.0, **options)(torch.tensor([1.0, 2, 3, 4]), lambda x: x * x)
    assert output[-1].item() == pytest.approx(last, abs=1e-4)


@pytest.mark.parametrize("norm_first", [False, True])
def test_dropout_falls_on_the_sublayer_and_spares_the_residual(norm_first):
    connection, x = SublayerConnection(4, 1.0, norm_first=norm_first), torch.randn(2, 3, 4)
    assert torch.equal(connection(x, torch.exp), x if norm_first else connection.norm(x))
