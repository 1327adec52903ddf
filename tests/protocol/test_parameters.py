import dataclasses
import struct

import numpy as np
import pytest

from tests.protocol.wire import (
    PARAMETERS,
    PROPERTIES,
    connect,
    constant,
    frame,
    hello,
    rl_input,
    text,
)
from unity_gym_bridge.protocol.connection import Connection
from unity_gym_bridge.protocol.parameters import Gaussian, MultiRange, Uniform, check_parameters


def sent(values, *version, **options):
    connection = connect(*version, **options)
    connection.set_parameters(values)
    return rl_input(connection.reset()).side_channel


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("API-14", frame(1, text("size") + struct.pack("<f", 3))),
        ("0.15.0", frame(PROPERTIES, text("size") + struct.pack("<f", 3))),
        ("0.16.0", frame(PROPERTIES, text("size") + struct.pack("<f", 3))),
        ("1.0.0", constant("size", 3)),
        ("1.5.0", constant("size", 3)),
    ],
)
def test_constants_are_sent_once_in_every_version(protocol, expected):
    connection = Connection(seed=0)
    connection.set_parameters({"size": 3})
    connection.handshake(hello(protocol))
    assert rl_input(connection.reset()).side_channel == expected
    assert rl_input(connection.reset()).side_channel == b""


@pytest.mark.parametrize(
    ("sampler", "rest"),
    [
        (Uniform(1, 2, seed=9), struct.pack("<iiff", 9, 0, 1, 2)),
        (Gaussian(1, 2, seed=0), struct.pack("<iiff", 0, 1, 1, 2)),
        (MultiRange([(1, 2), (5, 6)], seed=9), struct.pack("<iii4f", 9, 2, 4, 1, 2, 5, 6)),
    ],
)
def test_samplers_are_sent_as_the_known_bytes(sampler, rest):
    expected = frame(PARAMETERS, text("k") + struct.pack("<i", 1) + rest)
    assert sent({"k": sampler}, "1.0.0", "1.2.0-preview") == expected


def test_a_derived_seed_depends_on_the_player_and_the_key_only():
    def seed_of(key, seed):
        return struct.unpack("<iiff", sent({key: Uniform(0, 1)}, seed=seed)[-16:])[0]

    assert seed_of("a", 7) == seed_of("a", 7)
    assert len({seed_of(key, seed) for key in "ab" for seed in (7, 8)}) == 4


@pytest.mark.parametrize("version", [("API-14",), ("0.16.0",), ("1.0.0", "1.1.0-preview")])
def test_an_old_player_refuses_a_sampler_and_nothing_is_queued(version):
    connection = connect(*version)
    with pytest.raises(ValueError, match=r"'mass'.*1\.2 or later"):
        connection.set_parameters({"size": 3, "mass": Uniform(0, 1)})
    assert rl_input(connection.reset()).side_channel == b""


def test_a_sampler_from_before_the_handshake_is_refused_without_losing_the_rest():
    connection = Connection(seed=0)
    connection.set_parameters({"mass": Uniform(0, 1), "size": 3})
    connection.handshake(hello("1.0.0"))
    with pytest.raises(ValueError, match="'mass'"):
        connection.reset()
    assert rl_input(connection.reset()).side_channel == constant("size", 3)


def test_any_kind_of_number_becomes_a_float():
    values = {"a": True, "b": np.bool_(False), "c": np.float16(0.5), "d": np.array(3), "e": 2}
    checked = check_parameters(values)
    assert checked == {"a": 1, "b": 0, "c": 0.5, "d": 3, "e": 2}
    assert {type(value) for value in checked.values()} == {float}


@pytest.mark.parametrize(
    ("values", "error", "words"),
    [
        ([("size", 3)], TypeError, "dict"),
        ({3: 3}, TypeError, "string"),
        ({"größe": 3}, ValueError, "ASCII"),
        ({"size": "3"}, TypeError, "'size'"),
        ({"size": None}, TypeError, "'size'"),
        ({"size": (1, 2)}, TypeError, "Uniform"),
        ({"size": np.nan}, ValueError, "'size'"),
        ({"size": 1e39}, ValueError, "float32"),
        ({"size": 10**400}, ValueError, "float32"),
    ],
)
def test_bad_parameters_are_refused_with_the_cause(values, error, words):
    with pytest.raises(error, match=words):
        check_parameters(values)


@pytest.mark.parametrize(
    ("kind", "arguments", "error", "words"),
    [
        (Uniform, (2, 1), ValueError, "above its high"),
        (Uniform, (0, np.inf), ValueError, "finite"),
        (Uniform, (0, 1, 2**31), ValueError, "seed"),
        (Uniform, (0, 1, 0.5), ValueError, "seed"),
        (Gaussian, (0, -1), ValueError, "negative"),
        (Gaussian, ("0", 1), TypeError, "mean"),
        (MultiRange, ([],), ValueError, "width"),
        (MultiRange, ([(1, 1)],), ValueError, "width"),
        (MultiRange, ([1, 2],), TypeError, "pairs"),
        (MultiRange, ([(0, 1), (3, 2)],), ValueError, "above its high"),
    ],
)
def test_bad_samplers_are_refused_with_the_cause(kind, arguments, error, words):
    with pytest.raises(error, match=words):
        kind(*arguments)


def test_samplers_are_values():
    sampler = MultiRange(np.array([[1, 2], [5, 6]]), np.int64(3))
    assert {sampler} == {MultiRange([[1, 2], [5, 6]], 3)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        sampler.seed = 4
