"""Launches use fewer threads while other work holds the cores."""

import pytest

from msparse.kernels_cpu.compiler import threads


@pytest.fixture
def pool():
    return threads.Pool()


@pytest.fixture
def launch(pool, monkeypatch):
    def note(started, seconds):
        monkeypatch.setattr(threads, "perf_counter", lambda: started + seconds)
        pool.note_absences(started, took_part=3)
        return pool.crowded_until - started - seconds

    return note


def test_a_quick_launch_says_nothing_about_the_cores(pool, launch):
    launch(100, 1e-4)
    assert pool.crowded_until == 0


def test_the_pause_grows_while_threads_stay_away_and_is_then_forgotten(pool, launch):
    pauses = [launch(100, 0.004), *(launch(pool.crowded_until, 0.004) for _ in range(5))]
    assert pauses == pytest.approx([0.008, 0.032, 0.128, 0.5, 0.5, 0.5])
    assert pool.uncrowded_count == 3
    assert launch(200, 3) == pytest.approx(0.008)  # however long it took to compile
