"""A network of sparse convolutions learns to tell floors, boxes, balls and poles apart.

python examples/point_cloud.py [--steps N] [--plot scene.png]

Each step has a new scene. A voxel knows only that it is there, so its class must come from the
shape of its surroundings. A coarser grid lets the network see further.
"""

import argparse

import numpy as np

import msparse as ms
from msparse.sparse.nn import functional

CLASSES, GRID, WIDTH = ("floor", "box", "ball", "pole"), (64, 64, 24), 24


def scene(random: np.random.Generator) -> tuple[ms.COOTensor, np.ndarray]:
    """The voxels on the surfaces of nine things on a floor, and the class of each."""
    x, y, z = np.indices(GRID)
    labels = np.where(z == 0, 0, -1)
    for place, kind in enumerate(random.permutation([1, 2, 3] * 3)):
        across, along = 11 + 21 * np.array(divmod(place, 3)) + random.integers(-2, 3, 2)
        size, dx, dy = random.uniform(5, 8), abs(x - across), abs(y - along)
        distance = [
            np.maximum.reduce([dx, dy, z - size + 2]) - size,
            np.sqrt(dx**2 + dy**2 + (z - size - 1) ** 2) - size,
            np.maximum(np.hypot(dx, dy) - size / 3, z - 2.5 * size),
        ][kind - 1]
        labels[(distance < -1) & (z == 0)] = -1
        labels[(distance <= 0) & (distance > -1) & (z > 0)] = kind
    points = np.argwhere(labels[None] >= 0)
    cloud = ms.COOTensor(points, ms.ones(len(points), 1), (1, *GRID, 1))
    return cloud, labels[labels >= 0]


class Network:
    def __init__(self, random: np.random.Generator) -> None:
        def weight(*shape: int) -> ms.Tensor:
            numbers = random.normal(0, 1.5 * np.prod(shape[:-1]) ** -0.5, shape)
            return ms.tensor(numbers, dtype=ms.float32, requires_grad=True)

        self.fine = weight(3, 3, 3, 1, WIDTH)
        self.down = weight(2, 2, 2, WIDTH, WIDTH)
        self.coarse = [weight(3, 3, 3, WIDTH, WIDTH) for _ in range(3)]
        self.last = weight(2 * WIDTH, len(CLASSES))
        self.parameters = [self.fine, self.down, *self.coarse, self.last]

    def __call__(self, cloud: ms.COOTensor) -> ms.Tensor:
        fine = functional.relu(functional.subm_conv3d(cloud, self.fine))
        coarse = functional.relu(functional.conv3d(fine, self.down, stride=2))
        for weight in self.coarse:
            coarse = functional.relu(functional.subm_conv3d(coarse, weight))
        return ms.cat([fine.values, coarse.values[parents(fine, coarse)]], 1) @ self.last


def parents(fine: ms.COOTensor, coarse: ms.COOTensor) -> np.ndarray:
    """For each fine voxel, the row of the coarse one that holds it. Results are sorted."""
    own, halved = coarse.indices.asnumpy(), fine.indices.asnumpy() // [1, 2, 2, 2]
    return np.searchsorted(*(np.ravel_multi_index(it.T, coarse.shape[:4]) for it in (own, halved)))


def train(steps: int, random: np.random.Generator) -> Network:
    network = Network(random)
    optimizer = ms.optim.Adam(network.parameters, lr=0.005)
    for _ in range(steps):
        cloud, labels = scene(random)
        optimizer.zero_grad()
        ms.cross_entropy(network(cloud), labels).backward()
        optimizer.step()
    return network


def plot(cloud: ms.COOTensor, classes: np.ndarray, path: str) -> None:
    from matplotlib.figure import Figure

    _, x, y, z = cloud.indices.asnumpy().T
    across, up, order = x - 0.6 * y, z + 0.3 * (0.6 * x + y), np.argsort(z - 0.6 * x - y)
    colours = np.array(["#c8c8c8", "#0072b2", "#e69f00", "#009e73"])
    axes = Figure(figsize=(7.2, 3.6)).add_axes((0, 0, 1, 1), aspect="equal")
    style = {"s": 16, "edgecolors": "#00000040", "linewidths": 0.3}
    axes.scatter(across[order], up[order], c=colours[classes[order]], **style)
    for name, colour in zip(CLASSES, colours, strict=True):
        axes.scatter([], [], c=colour, label=name)
    axes.legend(loc="upper right", frameon=False)
    axes.set_axis_off()
    axes.figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description="Segment a generated point cloud.")
    parser.add_argument("--steps", type=int, default=200, help="of training (default: 200)")
    parser.add_argument("--plot", metavar="FILE", help="draw the result, with Matplotlib")
    options, random = parser.parse_args(), np.random.default_rng(0)

    network, (cloud, labels) = train(options.steps, random), scene(random)
    classes = network(cloud).argmax(1).asnumpy()
    print(f"Right in a new scene of {len(labels):,} voxels: {np.mean(classes == labels):.0%}")
    if options.plot:
        plot(cloud, classes, options.plot)


if __name__ == "__main__":
    main()
