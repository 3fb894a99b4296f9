"""Draw the figure of heads.md and print its numbers: python -m docs.heads BERT_FOLDER OUT.png"""

import sys
from pathlib import Path

import torch

import dm_labs
from dm_labs.reporting.figures import Ticks, new_figure, save
from dm_labs.reporting.outputs import Output
from dm_labs.tasks.plotting import attention_maps

ENDINGS = ("tired", "wide")
HEADS = [(4, 11), (11, 7), (11, 5), (7, 11), (5, 11)]  # (layer, head), counted from 1

if __name__ == "__main__":
    bert, figure = dm_labs.load(sys.argv[1]), new_figure(11, 3.4)
    leads = []
    for axes, ending in zip(figure.subplots(1, 2), ENDINGS):
        sentence = f"The animal didn't cross the street because it was too {ending}"
        weights, tokens, _ = attention_maps(bert, sentence)["encoder.self_attn"]
        from_it = weights[:, :, tokens.index("it")]  # [layer, head, keys]
        rows = {f"layer {layer}, head {head}": from_it[layer - 1, head - 1] for layer, head in HEADS}
        rows["mean of all 144"] = from_it.mean((0, 1))
        image = axes.imshow(torch.stack(list(rows.values())).numpy(), cmap="Blues", vmin=0, vmax=0.85)
        axes.set_title(f'Where "it" looks: ... too {ending}')
        ticks = Ticks(tokens + list(rows))
        ticks.put(axes.xaxis, tokens, 10, rotation=90)
        ticks.put(axes.yaxis, list(rows), 10)

        animal, street = tokens.index("animal"), tokens.index("street")
        leads.append(from_it[..., animal] - from_it[..., street])
        print(f"{ending}: heads by their favourite token")
        print("   ", [(token, int((from_it.argmax(-1) == i).sum())) for i, token in enumerate(tokens)])
        for name, row in rows.items():
            print(f"    {name:<20}animal {row[animal]:.2f}  street {row[street]:.2f}")
    print("[layer, head] that turn by a clear margin:", (((leads[0] > 0.1) & (leads[1] < -0.1)).nonzero() + 1).tolist())
    figure.colorbar(image, shrink=0.7)
    save(figure, Output(Path(sys.argv[2]), overwrite=True))
