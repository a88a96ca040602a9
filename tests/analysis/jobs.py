"""Simulated jobs. Each is drawn from a seed, so that no rule can be fitted to one size or one timing."""

import math
import random
from bisect import bisect
from dataclasses import replace
from itertools import accumulate

from tests.analysis.simulated import CONTEXT, MIB, Job, Kept, Moment


def training(rng: random.Random, tooth_mib=(50, 2000), on_floor=(0.1, 0.9), ragged: bool | None = None) -> Job:
    """A model, then its optimizer, under a sawtooth."""
    weights, height, share = rng.uniform(10, 400) * MIB, rng.uniform(*tooth_mib) * MIB, rng.uniform(*on_floor)
    loaded, stepped = sorted(rng.uniform(0, 0.15) for _ in range(2))
    ragged = rng.random() < 0.5 if ragged is None else ragged

    def job(t):
        kept = [Kept("model", weights * min(t / loaded, 1), 100, "parameters")]
        if t < stepped:
            return Moment(kept)
        top = height * (rng.uniform(0.2, 1) if ragged else 1)
        tooth = 0 if rng.random() < share else rng.uniform(0, top)
        return Moment([*kept, Kept("optimizer", 2 * weights, 200, "optimizer_state")], tooth=tooth, highest_tooth=top)

    return job


def beside(base: Job, extra) -> Job:
    def job(t):
        moment = base(t)
        return replace(moment, kept=[*moment.kept, *extra(t)])

    return job


def items(name: str, number: float, mib: float, **more) -> list[Kept]:
    return [Kept(name, int(number) * mib * MIB, int(number), **more)] if number >= 1 else []


# Healthy.


def never_on_the_floor(rng):
    return training(rng, tooth_mib=(1000, 6000), on_floor=(0, 0))


def cache_that_fills(rng):
    start, length, mib = rng.uniform(0, 2), rng.uniform(0.3, 0.97), rng.uniform(1, 30)
    return beside(training(rng), lambda t: items("cache", 100 * min(max(t - start, 0), length), mib))


def cache_that_fills_from_start_up(rng):
    length, mib = rng.uniform(0.6, 0.95), rng.uniform(1, 30)
    return beside(training(rng), lambda t: items("cache", 100 * min(t, length), mib))


def cache_that_levels_off(rng):
    """Random keys of a fixed set: the misses die away."""
    keys, mib = rng.randint(20, 100), rng.uniform(1, 30)
    seen = set()
    filled = [(seen.add(rng.randrange(keys)), len(seen))[1] for _ in range(1000)]
    return beside(training(rng), lambda t: items("cache", filled[int(t * 100)], mib))


def smooth_asymptote(rng):
    tau, mib = rng.uniform(0.2, 1.5), rng.uniform(0.2, 3)
    return beside(training(rng), lambda t: items("cache", 1000 * (1 - math.exp(-t / tau)), mib))


def batch_steps_up(rng):
    every, stages, unit = rng.uniform(0.2, 0.9), rng.randint(3, 10), rng.uniform(10, 60) * MIB
    base = training(rng, tooth_mib=(0, 0))

    def job(t):
        batch = unit * min(1 + int(t / every), stages)
        moment = base(t)
        kept = [*moment.kept, Kept("train().batch", batch, 2)]
        return replace(moment, kept=kept, tooth=rng.choice([0, 8 * batch * rng.random()]), highest_tooth=8 * batch)

    return job


def batch_changes_at_random(rng):
    every, batches = rng.uniform(0.01, 0.5), [rng.uniform(10, 300) * MIB for _ in range(1000)]
    base = training(rng, tooth_mib=(0, 0))

    def job(t):
        batch, moment = batches[int(t / every)], base(t)
        kept = [*moment.kept, Kept("train().batch", batch, 2)]
        return replace(moment, kept=kept, tooth=rng.choice([0, 8 * batch * rng.random()]), highest_tooth=8 * batch)

    return job


def evaluation_phases(rng):
    train, collect, mib = rng.uniform(0, 0.8), rng.uniform(0.2, 0.95), rng.uniform(1, 20)
    return beside(training(rng), lambda t: items("predictions", 100 * (t % (train + collect) - train), mib))


def rolling_buffer(rng):
    longest, mib = rng.randint(5, 80), rng.uniform(1, 30)
    return beside(training(rng), lambda t: items("recent", min(100 * t, longest), mib))


def logged_scalars(rng):
    return beside(training(rng), lambda t: items("losses", 1000 * t, 512 / MIB))


def queue_drained_into_a_list(rng):
    mib = rng.uniform(1, 5)
    return beside(training(rng), lambda t: items("todo", 700 - int(100 * t), mib) + items("done", 100 * t, mib))


def short_lived_views(rng):
    nbytes, share = rng.uniform(200, 2000) * MIB, rng.uniform(0.1, 0.5)
    view = [Kept("step().last", nbytes, viewed=4096)]
    return beside(training(rng, on_floor=(0.5, 0.9)), lambda t: view if rng.random() < share else [])


def context_that_settles(rng):
    base, jump, creep = training(rng), rng.uniform(50, 900) * MIB, rng.uniform(0, 12) * MIB

    def job(t):
        misread = rng.choice([-1, 1]) * 250 * MIB if rng.random() < 0.05 else 0
        return replace(base(t), outside=CONTEXT + jump * min(t / 0.3, 1) + creep * t + misread)

    return job


def batch_size_finder(rng):
    base, length = training(rng), rng.uniform(0.05, 0.7)
    return lambda t: replace(base(t), retries=int(100 * min(t, length)), frees=int(300 * min(t, length)), stranded=2e9)


def cache_emptied_each_epoch(rng):
    base, every = training(rng), rng.uniform(0.15, 1)
    return lambda t: replace(base(t), frees=40 * int(t / every))


HEALTHY = [
    training,
    never_on_the_floor,
    cache_that_fills,
    cache_that_fills_from_start_up,
    cache_that_levels_off,
    smooth_asymptote,
    batch_steps_up,
    batch_changes_at_random,
    evaluation_phases,
    rolling_buffer,
    logged_scalars,
    queue_drained_into_a_list,
    short_lived_views,
    context_that_settles,
    batch_size_finder,
    cache_emptied_each_epoch,
]


def slow_model_load(rng):
    length, mib = rng.uniform(1.5, 4), rng.uniform(2, 15)
    return lambda t: Moment(items("model", 100 * min(t, length), mib, category="parameters"), blocks=1)


# Leaks, all into a holder called `outputs`.


def steady_leak(rng):
    mib = rng.uniform(0.5, 10)
    return beside(training(rng, tooth_mib=(10, 500), on_floor=(0.3, 0.9)), lambda t: items("outputs", 100 * t, mib))


def leak_under_a_large_sawtooth(rng):
    mib = rng.uniform(0.5, 2)
    base = training(rng, tooth_mib=(3000, 5000), on_floor=(0.02, 0.1))
    return beside(base, lambda t: items("outputs", 100 * t, mib))


def leak_of_ragged_sizes(rng):
    totals = list(accumulate(rng.uniform(0.1, 8) * MIB for _ in range(1000)))
    return beside(training(rng), lambda t: [Kept("outputs", totals[int(100 * t)], 1 + int(100 * t))])


def leak_each_epoch(rng, every=(0.15, 0.4)):
    epoch, mib = rng.uniform(*every), rng.uniform(50, 200)
    ends = list(accumulate(epoch * rng.uniform(0.95, 1.05) for _ in range(100)))
    return beside(training(rng, on_floor=(0.4, 0.9)), lambda t: items("outputs", bisect(ends, t), mib))


def leak_each_long_epoch(rng):
    return leak_each_epoch(rng, every=(1.05, 1.2))


def leak_in_each_evaluation(rng):
    epoch, share, mib = rng.uniform(0.25, 0.4), rng.uniform(0.15, 0.4), rng.uniform(5, 20)

    def gathered(t):
        return 10 * (t // epoch + min(t % epoch / (share * epoch), 1))

    return beside(training(rng, on_floor=(0.4, 0.9)), lambda t: items("outputs", gathered(t), mib))


def leak_by_cat(rng):
    rate, base = rng.uniform(50, 400) * MIB, training(rng, on_floor=(0.4, 0.9), ragged=False)

    def job(t):
        moment = base(t)
        return replace(
            moment, kept=[*moment.kept, Kept("outputs", rate * t)], highest_tooth=max(moment.highest_tooth, rate * t)
        )

    return job


def leak_after_a_warm_up(rng):
    mib = rng.uniform(1, 5)
    base = training(rng, on_floor=(0.3, 0.9))
    return beside(base, lambda t: items("cache", min(100 * t, 30), 50) + items("outputs", 100 * t, mib))


def slow_leak(rng):
    return beside(training(rng, on_floor=(0.3, 0.9)), lambda t: items("outputs", 100 * t, 0.15))
