from support.gradients import Case, numbers

import msparse as ms


def seeded_bernoulli(probabilities):
    return ms.bernoulli(probabilities, generator=ms.Generator(probabilities.device))


CASES = [Case("bernoulli", seeded_bernoulli, [numbers(2, 3, low=0.1, high=0.9)])]
