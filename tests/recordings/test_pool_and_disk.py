import errno
import os

import numpy as np
import pytest

import unity_gym_bridge as ugb
from unity_gym_bridge import mock

LINE = "Line?team=0"
pytestmark = pytest.mark.filterwarnings("ignore:Restarting player")


class Uneven(type(mock.load("line"))):
    def update(self):
        self.sleep_seconds = self.rng.uniform(0, 0.004)


def gather(build, **options):
    """Receive twice in a row wherever a player is still running."""
    batches, rng = [], np.random.default_rng(0)
    with ugb.make_pool(build, players=3, **options) as pool:
        for _ in range(60):
            slots = []
            while not slots or (len(slots) < 3 and rng.random() < 0.5):
                asked = pool.recv()[LINE].decisions
                batches.append((asked.slots.tolist(), asked.obs.tolist()))
                slots += asked.slots.tolist()
            pool.send({LINE: [2] * len(slots)})
    return batches


def test_a_pool_plays_back_in_the_same_batches(tmp_path):
    live = gather(Uneven(), record=tmp_path / "run", seed=0)
    assert len(live) > 60
    assert len({len(slots) for slots, _ in live}) > 1
    assert gather(f"playback:{tmp_path}/run") == live


def test_a_pool_that_was_closed_while_a_replacement_loaded_plays_back(tmp_path):
    def play(build, **options):
        with ugb.make_pool(build, players=2, max_restarts=1, **options) as pool:
            while not pool.counts.restarts:
                asked = pool.recv()[LINE].decisions
                yield asked.slots.tolist()
                pool.send({LINE: [0] * len(asked)})

    scene = mock.load("line", crash_at_step=3, misbehaving_seed=1)
    live = list(play(mock.write_build(scene, tmp_path), record=tmp_path / "run", seed=0))
    assert list(play(f"playback:{tmp_path}/run")) == live


@pytest.mark.skipif(os.name != "posix", reason="Windows has no limit on a process's file sizes")
@pytest.mark.parametrize("noticed_in", ["step", "close"])
def test_a_full_disk_is_named_and_every_player_ends(tmp_path, noticed_in):
    import resource

    path, usual = tmp_path / "run.ugbrec", resource.getrlimit(resource.RLIMIT_FSIZE)
    envs = ugb.make_vec(scene := mock.load("line"), players=2, record=path)
    first = envs.reset()[0]
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 3, usual[1]))
    try:
        with pytest.raises(OSError, match=r"Recording has stopped.*run\.ugbrec") as caught:
            envs.step([0, 0]) if noticed_in == "step" else envs.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert caught.value.errno == errno.EFBIG
    if noticed_in == "step":
        envs.close()
    assert [launch.closed for launch in scene.launches] == [True, True]
    with ugb.make_vec(f"playback:{path}", players=2) as again:
        np.testing.assert_array_equal(again.reset()[0], first)
