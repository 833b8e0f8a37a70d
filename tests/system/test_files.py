import errno
import os
import shutil
import tempfile

import pytest

from ocgnn_scale.system import files, memory, scratch

OLD = {"a": "old a", "b": "old b", "notes.txt": "mine"}
NEW = OLD | {"a": "new a", "b": "new b", "c": "new c"}
CHANGES = ("replace", "rename", "unlink", "rmdir", "mkdir", "link", "symlink", "fsync")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    for name, text in OLD.items():
        (tmp_path / "run" / name).write_text(text)
    return tmp_path / "run"


def visible(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def assert_tidy(folder):
    assert all(path.is_file() and not path.is_symlink() for path in folder.iterdir())


def replace_files(folder, before_each_change, links=True):
    """Replace the files, and call back before each system call that changes the disk."""
    busy = []

    def hooked(name, function):
        def call(*arguments, **options):
            if not busy:
                busy.append(True)
                try:
                    before_each_change()
                finally:
                    busy.clear()
                if name in ("link", "symlink") and not links:
                    raise OSError(errno.EPERM, "no links here")
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in CHANGES:
            patch.setattr(os, name, hooked(name, getattr(os, name)))
        with files.atomic_set(folder) as new:
            for name in "abc":
                (new / name).write_text(NEW[name])


@pytest.mark.parametrize("links", [True, False])
def test_a_kill_at_any_moment_leaves_all_old_files_or_all_new_ones(folder, tmp_path, links):
    moments = []  # copies of the folder, each as a kill would have left it

    def copy():
        moments.append(shutil.copytree(folder, tmp_path / str(len(moments)), symlinks=True))

    replace_files(folder, copy, links)
    outcomes = []
    for moment in [*moments, folder]:
        seen = visible(moment)
        files.finish_replacement(moment)
        assert_tidy(moment)
        outcomes.append([OLD, NEW].index(visible(moment)))
        if links:
            assert seen == visible(moment)
        else:
            assert seen.items() <= OLD.items() or seen.items() <= NEW.items()
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


def test_a_file_that_the_user_wrote_after_a_kill_is_kept(folder, tmp_path):
    def copy():
        if (folder / "c").is_symlink() and not (tmp_path / "killed").exists():
            shutil.copytree(folder, tmp_path / "killed", symlinks=True)

    replace_files(folder, copy)
    (tmp_path / "killed" / "a").unlink()
    (tmp_path / "killed" / "a").write_text("mine")
    files.finish_replacement(tmp_path / "killed")
    assert visible(tmp_path / "killed") == OLD | {"a": "mine"}


def test_a_disk_that_fills_at_any_moment_leaves_all_old_files_or_all_new_ones(folder, tmp_path):
    outcomes = []
    for failing in range(100):
        calls, copy = iter(range(1000)), shutil.copytree(folder, tmp_path / str(failing))

        def fail(calls=calls, failing=failing):
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        try:
            replace_files(copy, fail)
        except OSError:
            outcomes.append([OLD, NEW].index(visible(copy)))
        if next(calls) <= failing:
            break
    assert set(outcomes) == {0, 1} and visible(copy) == NEW


def test_a_writer_clears_what_a_killed_one_left_but_not_a_living_ones_file(tmp_path):
    (tmp_path / ".partial-0a1b2c3d-s.csv").mkdir()
    (tmp_path / ".partial-0a1b2c3d-s.csv" / "s.csv").write_text("half")
    (tmp_path / ".partial-0a1b2c3d-other-s.csv").write_text("of another file")
    with files.atomic(tmp_path / "s.csv") as slow:
        slow.write_text("slow")
        with files.atomic(tmp_path / "s.csv") as quick:
            quick.write_text("quick")
    assert visible(tmp_path) == {"s.csv": "slow", ".partial-0a1b2c3d-other-s.csv": "of another file"}
    assert_tidy(tmp_path)


def test_a_full_tmpdir_is_named(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    monkeypatch.setenv("OCGNN_MEMORY_GIB", "0")
    with pytest.raises(OSError, match="point TMPDIR") as copying, scratch.temporary_folder():
        full()
    with pytest.raises(OSError, match="point TMPDIR") as spilling:
        memory.allocate(1 << 20, "u1")
    assert copying.value.filename == spilling.value.filename == str(tmp_path)
    assert not any(tmp_path.iterdir())
