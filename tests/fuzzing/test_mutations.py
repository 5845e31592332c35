"""Whatever is done to a file, using it ends in a result or a RegraftError. tools/fuzz.py searches for longer."""

import random
from functools import cache

import pytest

from tests.fuzzing.mutating import truncated
from tests.fuzzing.targets import TARGETS


@cache
def seeds(target):
    return list(TARGETS[target]())


@pytest.mark.parametrize("target", TARGETS)
def test_a_seed_works_as_it_is(target):
    assert any(seed.refusal(seed.data) is None for seed in seeds(target))


@pytest.mark.parametrize("target", TARGETS)
def test_damage_is_refused_or_harmless(target):
    rng = random.Random(0)
    refusals = [seed.refusal(truncated(seed.data, rng)) for seed in rng.choices(seeds(target), k=8)]
    refusals += [seed.refusal(seed.mutate(seed.data, rng)) for seed in rng.choices(seeds(target), k=25)]
    assert any(refusals)
    assert all(line.isprintable() for refusal in filter(None, refusals) for line in refusal.split("\n"))
