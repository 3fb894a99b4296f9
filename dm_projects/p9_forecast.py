"""Project 9: forecast a time series with lesson 5's encoder.

    python -m dm_projects.p9_forecast [CSV] [--seed N] [--epochs N] [--lr RATE]

An example is a WINDOW: the model reads HISTORY steps, and predicts the next HORIZON steps. The answers are
numbers and not classes, so this is REGRESSION, and the loss is the mean squared error (MSE).

Two leaks are common, and both make a model look too good. First, neighbouring windows are almost equal, so we
must not shuffle and then split. We SPLIT BY TIME, and the steps that a window predicts all lie in one part.
Its history may reach back into an earlier part, because a real forecaster knows the past too.

Second, we SCALE each series to mean 0 and standard deviation 1. Those two numbers must come from the training
part alone. All the errors are in these scaled units, as in the papers.

One step says little, as one letter does. So we cut the history into PATCHES of several steps, and each patch is a
token. Each series is forecast by itself, with the same weights.

Always compare with simple BASELINES. On many data sets, a linear model is as good as a Transformer, or better.

CSV is a UTF-8 file with a header, and a row for each step, in the order of time. Times are not forecast.
`python -m dm_labs download ett` fetches an example. With no file we make up a series.

    date,load,temperature
    2016-07-01 00:00,5.8,30.5

Papers: "A Time Series is Worth 64 Words" (Nie et al., 2023); "Are Transformers Effective for Time Series
Forecasting?" (Zeng et al., 2023).

Try:
- In `Centred`, set `level` to 0. The made-up series rises: what happens to the test errors?
- Set HISTORY to 48. The made-up series repeats every 168 steps: what happens to the errors?
"""

import argparse
import math
import sys
import time
from pathlib import Path
from typing import Any, Callable

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import new_figure, show
from dm02_encoder_element import FeedForward, MultiHeadAttention
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm_projects.drawing import save_new_figure
from dm_projects.helpers import count_parameters, parse_arguments, progress, show_epoch
from dm_projects.p2_translate import checkpoint, keep_best, make_optimizer, on_device_of
from dm_projects.reading_series import read_series
from dm_projects.saving import check_fingerprint, fingerprint, name_run, open_saved, save

HISTORY = 336  # two weeks of hours; PATCH must divide it
HORIZON = 96
PATCH = 24
SIZES: "dict[str, Any]" = dict(N=1, d_model=16, d_ff=32, head=4, dropout=0.2)
EPOCHS = 6
WINDOWS = 4000  # an epoch is this many windows, taken at random (or fewer, for a short series)
BATCH_SIZE = 32
LEARNING_RATE = 4e-3
ROWS = None  # use only this many of the oldest rows; papers use 14400 of ETTh1.csv, which is 20 months
TIME_FORMAT = ""  # for times that cannot be read without it, such as "%d/%m/%Y %H:%M"


def split_points(steps: int) -> "tuple[int, int]":
    """Where validation starts, and where the test starts. The parts are 3 : 1 : 1, in the order of time."""
    return steps * 3 // 5, steps * 4 // 5


def scaling(training_part: torch.Tensor) -> "tuple[torch.Tensor, torch.Tensor]":
    """Each series' mean and standard deviation, from [steps, series]. A constant series gets a deviation of 1."""
    deviation = training_part.std(dim=0, unbiased=False)
    return training_part.mean(dim=0), deviation.masked_fill(deviation == 0, 1.0)


def make_windows(values: torch.Tensor, start: int, end: int, history: int, horizon: int) -> TensorDataset:
    """Every window whose future lies in steps `start` to `end - 1`, as ([series, history], [series, horizon])."""
    windows = values[max(0, start - history) : end].unfold(0, history + horizon, 1)  # [windows, series, steps]
    return TensorDataset(windows[..., :history], windows[..., history:])


def make_parts(values: torch.Tensor, history: int, horizon: int) -> "tuple[list[Any], torch.Tensor, torch.Tensor]":
    """The scaled training, validation and test windows. Also the mean and the deviation, to undo the scaling."""
    valid_start, test_start = split_points(len(values))
    mean, deviation = scaling(values[:valid_start])
    scaled = (values - mean) / deviation
    edges = [(0, valid_start), (valid_start, test_start), (test_start, len(values))]
    return [make_windows(scaled, start, end, history, horizon) for start, end in edges], mean, deviation


class Forecaster(nn.Module):
    """Embed the patches, add positions, encode, and read the whole future from all the patches' vectors."""

    def __init__(
        self, history: int, horizon: int, patch: int, N: int, d_model: int, d_ff: int, head: int, dropout: float
    ):
        super().__init__()
        if history % patch:
            raise ValueError(f"a history of {history} steps cannot be cut into patches of {patch}")
        self.embed = nn.Linear(patch, d_model)
        self.positions = nn.Parameter(torch.randn(1, history // patch, d_model) * 0.02)
        self_attn = MultiHeadAttention(d_model, head, 0.0)
        feed_forward = FeedForward(d_model, d_ff, dropout, activation=nn.GELU())
        self.encoder = Encoder(EncoderLayer(d_model, self_attn, feed_forward, dropout, norm_first=True), N)
        for module in self.encoder.layers[1:].modules():  # cloned layers start with equal numbers: draw new ones
            if isinstance(module, nn.Linear):
                module.reset_parameters()
        self.linear = nn.Linear(history // patch * d_model, horizon)  # the regression head: no softmax follows

    def forward(self, history: torch.Tensor) -> torch.Tensor:
        patches = history.reshape(len(history), -1, self.embed.in_features)  # [batch, patches, patch]
        x = self.encoder(self.embed(patches) + self.positions)  # no causal mask: all of this is the past
        return self.linear(x.flatten(1))  # [batch, horizon]


class Recurrent(nn.Module):
    """A baseline: an LSTM reads the same patches, one after another."""

    def __init__(self, horizon: int, patch: int, width: int = 64) -> None:
        super().__init__()
        self.lstm = nn.LSTM(patch, width, batch_first=True)
        self.linear = nn.Linear(width, horizon)

    def forward(self, history: torch.Tensor) -> torch.Tensor:
        states, _ = self.lstm(history.reshape(len(history), -1, self.lstm.input_size))
        return self.linear(states[:, -1])  # [batch, horizon]


class Centred(nn.Module):
    """Series drift. So give a model each history at mean 0 and deviation 1, and undo that on its forecast."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, history: torch.Tensor) -> torch.Tensor:
        level = history.mean(dim=-1, keepdim=True)  # [batch, series, 1]; it uses nothing of the future
        spread = history.std(dim=-1, keepdim=True) + 1e-3
        centred = ((history - level) / spread).flatten(0, 1)  # [batch * series, history]
        return self.model(centred).reshape(*history.shape[:2], -1) * spread + level  # [batch, series, horizon]


def build_model(sizes: "dict[str, Any]") -> Centred:
    """Training and `load` both call this, so they get the same model."""
    return Centred(Forecaster(**sizes))


def forecast(model: nn.Module, history: torch.Tensor, future: torch.Tensor) -> "tuple[torch.Tensor, torch.Tensor]":
    """What training needs from a batch: the forecast, and what really happened."""
    return model(history), future


def regression_epoch(
    model: nn.Module, forward: Callable, batches: Any, optimizer: Any = None, schedule: Any = None
) -> "tuple[float, float]":
    """The MSE and the mean absolute error (MAE) over all the batches. With an optimizer, the model learns too."""
    is_training = optimizer is not None
    model.train(is_training)
    squared = 0.0
    absolute = 0.0
    count = 0
    for batch in batches:
        with torch.set_grad_enabled(is_training):
            outputs, answers = forward(model, *on_device_of(model, batch))
        if outputs.shape != answers.shape:  # torch would broadcast them, and give a wrong loss
            raise ValueError(f"answers {list(answers.shape)} must have the outputs' shape, {list(outputs.shape)}")
        if is_training:
            loss = F.mse_loss(outputs, answers)
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        errors = outputs.detach() - answers
        squared += errors.square().sum().item()
        absolute += errors.abs().sum().item()
        count += errors.numel()
    return squared / count, absolute / count


def train_regression(
    model: nn.Module, forward: Callable, train_batches: Any, valid_batches: Any, epochs: int, learning_rate: float
) -> "list[tuple[float, ...]]":
    """Project 2's `train`, for numbers. Keep the best epoch's weights, and return each epoch's MSE and MAE."""
    optimizer, schedule = make_optimizer(model, learning_rate, epochs * len(train_batches))
    history: "list[tuple[float, ...]]" = []
    best_mse = math.inf
    best_epoch = 0
    best_weights = {}
    try:
        for epoch in range(1, epochs + 1):
            batches = progress(train_batches, f"epoch {epoch}")
            train_mse, train_mae = regression_epoch(model, forward, batches, optimizer, schedule)
            valid_mse, valid_mae = regression_epoch(model, forward, valid_batches)
            history.append((train_mse, train_mae, valid_mse, valid_mae))
            show_epoch(history, "MAE")
            if valid_mse < best_mse:
                best_weights = checkpoint(model)
                best_mse = valid_mse
                best_epoch = epoch
    except KeyboardInterrupt:
        print("stopped early by Ctrl-C")
    keep_best(model, history, best_epoch, best_weights)
    return history


def load(path: "str | Path") -> "tuple[Centred, torch.Tensor, torch.Tensor]":
    """For another day: the saved model, and each series' mean and standard deviation."""
    with open_saved(path) as saved:
        model = build_model(saved["sizes"])
        model.load_state_dict(saved["weights"])
        check_fingerprint(forecast, model, saved=saved)
    return model.eval(), saved["mean"], saved["deviation"]


def toy_series() -> "tuple[list[str], torch.Tensor]":
    """Hours of a made-up load: a daily wave that is lower at weekends, a slow rise, and noise."""
    hours = torch.arange(4000.0)
    wave = torch.sin(2 * math.pi * hours / 24) - 1.5 * (hours % 168 >= 120)
    noise = torch.randn(len(hours), generator=torch.Generator().manual_seed(0))
    return ["load"], (wave + hours / 800 + 0.2 * noise).unsqueeze(1)


@torch.no_grad()
def draw_forecasts(models: "dict[str, Any]", history: torch.Tensor, future: torch.Tensor, file_name: str) -> None:
    """Draw one test window of the last series, with each model's forecast."""
    figure = new_figure(10, 3.8)
    axes = figure.subplots()
    ahead = range(1, future.size(1) + 1)
    truth = torch.cat([history[-1], future[-1]]).tolist()
    axes.plot(range(1 - history.size(1), ahead.stop), truth, color="grey", linewidth=1, label="what happened")
    for name, model in models.items():
        axes.plot(ahead, model.cpu()(history.unsqueeze(0))[0, -1].tolist(), label=name)
    axes.axvline(0, color="black", linestyle=":")
    axes.set(title="The first test window of the last series", xlabel="steps from now", ylabel="scaled value")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    save_new_figure(figure, file_name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Forecast a time series, beside baselines.")
    parser.add_argument(
        "path", nargs="?", default="", metavar="CSV", help="a header, then a row of numbers for each step"
    )
    parser.add_argument("--seed", type=int, default=0, help="changes the first weights and the batches' order")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="each is up to WINDOWS windows")
    parser.add_argument("--lr", type=float, default=LEARNING_RATE, help="the highest learning rate")
    args = parse_arguments(parser)
    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    names, all_values = read_series(args.path, TIME_FORMAT) if args.path else toy_series()
    values = all_values[:ROWS]
    if len(values) < max(5 * HORIZON + 5, 2 * (HISTORY + HORIZON)):
        sys.exit(f"{args.path} has only {len(values)} rows: expected more, or lower HISTORY and HORIZON")
    (train_set, valid_set, test_set), mean, deviation = make_parts(values, HISTORY, HORIZON)
    show("series", names)
    show("steps: in the file, and used", [len(all_values), len(values)])
    show("training, validation, test windows", [len(train_set), len(valid_set), len(test_set)])
    show("one window's history and future", [list(part.shape) for part in train_set[0]])

    # Train the three models in the same way, and save the Transformer at once. This is the slow part.
    sizes = dict(history=HISTORY, horizon=HORIZON, patch=PATCH, **SIZES)
    models = {
        "Transformer": build_model(sizes),
        "linear": Centred(nn.Linear(HISTORY, HORIZON)),
        "LSTM": Centred(Recurrent(HORIZON, PATCH)),
    }
    sampler = RandomSampler(train_set, replacement=True, num_samples=min(WINDOWS, len(train_set)))
    batches = DataLoader(train_set, BATCH_SIZE, sampler=sampler)
    valid_batches = DataLoader(valid_set, BATCH_SIZE)
    for name, model in models.items():
        print(f"\nThe {name} model, with {count_parameters(model):,} parameters on {device}:")
        started = time.perf_counter()
        train_regression(model.to(device), forecast, batches, valid_batches, args.epochs, args.lr)
        show("seconds", f"{time.perf_counter() - started:.0f}")
        if name == "Transformer":
            run = name_run("p9", args.path)
            record = fingerprint(forecast, model, examples=train_set[:2])  # `load` must get the same forecasts
            weights = model.state_dict()
            save(run, sizes=sizes, series=names, mean=mean, deviation=deviation, weights=weights, fingerprint=record)

    print("\nOn every test window, MSE and MAE:")
    test_batches = DataLoader(test_set, BATCH_SIZE)
    errors = {name: regression_epoch(model, forecast, test_batches) for name, model in models.items()}
    history, future = test_set.tensors
    guesses = {"repeat the last value": history[..., -1:], "the test part's mean": future.mean((0, 2), keepdim=True)}
    for name, guess in guesses.items():
        misses = future - guess
        errors[name] = (misses.square().mean().item(), misses.abs().mean().item())
    for name, (mse, mae) in errors.items():
        show(name, f"{mse:.3f}  {mae:.3f}")
    if min(errors.values()) < errors["Transformer"]:
        print("A baseline wins here. Say so in your report: that is a result too.")

    draw_forecasts(models, history[0], future[0], f"{run}_forecast.png")
