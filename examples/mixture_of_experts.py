"""Train a mixture of experts, in which each sample visits only the expert that a router picks.

python examples/mixture_of_experts.py [--steps N]

The samples are sorted by expert, and `segment_mm` then runs a layer of every expert in one call.
"""

import argparse

import msparse as ms

EXPERTS, FEATURES, HIDDEN, OUTPUTS = 8, 12, 32, 4
SAMPLES = 2048
LEARNING_RATE = 1.0


def route(x: ms.Tensor, centres: ms.Tensor) -> tuple[ms.Tensor, ms.Tensor]:
    """The order that sorts samples by their nearest centre, and where each expert's run starts."""
    experts = (x @ centres.T).argmax(dim=1)
    offsets = (experts[None, :] < ms.arange(EXPERTS + 1)[:, None]).sum(dim=1)
    return experts.argsort(), offsets


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a mixture of experts with segment_mm.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=400)
    options = parser.parse_args()
    ms.set_device(options.device)
    ms.manual_seed(0)

    # Each region of the input space follows a linear law of its own, so no single map fits.
    centres, laws = (
        ms.randn(EXPERTS, FEATURES),
        ms.randn(EXPERTS, FEATURES, OUTPUTS) / FEATURES**0.5,
    )
    first = (ms.randn(EXPERTS, FEATURES, HIDDEN) / FEATURES**0.5).requires_grad_()
    second = ms.zeros(EXPERTS, HIDDEN, OUTPUTS, requires_grad=True)
    optimizer = ms.optim.SGD([first, second], LEARNING_RATE)

    for step in range(options.steps + 1):
        x = ms.randn(SAMPLES, FEATURES)
        order, offsets = route(x, centres)
        x = x[order]
        predicted = ms.segment_mm(ms.segment_mm(x, offsets, first).relu(), offsets, second)
        loss = (predicted - ms.segment_mm(x, offsets, laws)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0 or step == options.steps:
            loads = (offsets[1:] - offsets[:-1]).tolist()
            print(f"step {step:4}  samples for each expert {loads}  loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
