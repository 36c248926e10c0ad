"""Whatever has happened before, a run gives what one from scratch gives, and decodes only what changed."""

import pytest

from tests.project.walk import CommandWalk, ProjectWalk, walk


@pytest.mark.parametrize("seed", range(5))
def test_a_project(tmp_path, seed):
    walk(ProjectWalk, tmp_path, seed, rounds=8)


@pytest.mark.parametrize("seed", range(2))
def test_the_one_step_commands(tmp_path, seed):
    walk(CommandWalk, tmp_path, seed, rounds=8)


def test_ranks_whose_tables_are_files(tmp_path):
    walk(ProjectWalk, tmp_path, 6, rounds=4, clips=150)
    assert list(tmp_path.glob("*/out/labels/.kmassets/tables/*.arrow"))
