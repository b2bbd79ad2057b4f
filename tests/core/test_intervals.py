import itertools
import random

from xbackend._engine import Intervals


def test_intervals_match_a_list():
    generator = random.Random(0)
    intervals, model = Intervals(), [None] * 40
    for step in range(2000):
        start, stop = sorted(generator.sample(range(41), 2))
        if step % 50 == 49:
            intervals.prune(lambda value: value != "b")
            model = [None if value == "b" else value for value in model]
        else:
            model[start:stop] = [value := generator.choice(["a", "b", "c", None])] * (stop - start)
            intervals.set(start, stop, value)
        start, stop = sorted(generator.sample(range(41), 2))
        pieces = list(intervals.items(start, stop))
        assert [value for first, end, value in pieces for _ in range(first, end)] == model[start:stop]
        values = intervals.values(start, stop)
        assert values == [value for _, _, value in pieces]
        assert all(a != b for a, b in itertools.pairwise(values))
        assert bool(intervals) == any(model)
