import pytest
from hypothesis import given
from hypothesis import strategies as st

import threadbench as tb
from threadbench._errors import InputError
from threadbench._machine.sysfs import format_cpus, parse_cpus
from threadbench._settings.ranges import assignments, duration, expand, size
from threadbench._settings.variables import relevant, thread_variables


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1..256", [1, 2, 4, 8, 16, 32, 64, 128, 256]),
        ("1..6", [1, 2, 4, 6]),
        ("3..3", [3]),
        ("0..4", [0, 1, 2, 4]),
        ("1..8:3", [1, 4, 7, 8]),
        ("1..2, 12", [1, 2, "12"]),
        ("../data", ["../data"]),
        (range(1, 3), [1, 2]),
        (5, [5]),
    ],
)
def test_ranges(text, values):
    assert expand("n", text) == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("256..1", "did you mean 1..256"),
        ("1..1000000000:1", "limit is 1024"),
        (range(10**12), "limit is 1024"),
        ("1..8:0", "step of 0"),
        ("1..", "not a range"),
        ("1...4", "not a range"),
        ("1,,2", "empty value"),
        ([], "no values"),
    ],
)
def test_bad_ranges(text, message):
    with pytest.raises(InputError, match=message):
        expand("n", text)


def test_durations_and_sizes():
    assert [duration("t", t) for t in ("90", "90s", "1.5m", "1h30m", 7)] == [90, 90, 90, 5400, 7]
    assert [size("m", text) for text in ("500M", "4 GB", "1GiB", 9)] == [5e8, 4e9, 2**30, 9]
    for text in ("0", "-1", "soon", "nan", "", float("inf"), "3 days"):
        with pytest.raises(InputError, match="length of time"):
            duration("t", text)


def test_assignments():
    assert assignments(["intra-op=1,2", "a=b=c"]) == {"intra_op": "1,2", "a": "b=c"}
    with pytest.raises(InputError, match="set twice"):
        assignments(["a=1", "a=2"])


def test_settings_are_checked_frozen_values():
    settings = tb.Settings(blas="2", affinity=[3, 1], huge_pages="on")
    assert {settings} == {tb.Settings(blas=2, affinity="1,3", huge_pages=True)}
    assert eval(repr(settings), {"Settings": tb.Settings}) == settings
    with pytest.raises(AttributeError):
        settings.blas = 1


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"blas": 0}, "blas 0 is not allowed: the smallest is 1"),
        ({"blas": 1.5}, "whole number"),
        ({"blas": True}, "whole number"),
        ({"intra_op": 10**6}, "largest is 4096"),
        ({"wait": "sleeep"}, "did you mean sleep"),
        ({"affinity": []}, "at least one"),
        ({"affinity": "0-999999999"}, "below 65536"),
    ],
)
def test_bad_settings(knobs, message):
    with pytest.raises(ValueError, match=message):
        tb.Settings(**knobs)


@given(st.sets(st.integers(0, 300)))
def test_cpu_lists_round_trip(cpus):
    assert parse_cpus(format_cpus(cpus)) == tuple(sorted(cpus))


def test_only_thread_variables_are_kept():
    environ = {"OMP_NUM_THREADS": "2", "HF_TOKEN": "x", "PATH": "/", "MALLOC_ARENA_MAX": "1"}
    assert list(relevant(environ)) == ["MALLOC_ARENA_MAX", "OMP_NUM_THREADS"]


def test_a_variable_for_one_pool_leaves_the_others_alone():
    both = ["torch", "openblas (numpy)"]
    assert thread_variables(tb.Settings(blas=1), {}, both) == {"OPENBLAS_NUM_THREADS": "1"}
    found = thread_variables(tb.Settings(intra_op=1), {"OMP_NUM_THREADS": "6"}, both)
    assert found == {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "6"}
