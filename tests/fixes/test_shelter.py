"""A run sees its own writes, and the user's files stay as they were."""

import os
import random
import shutil
import subprocess
import sys

import pytest

from stallmap.record import brief
from stallmap.record.confinement import can_confine

confines = pytest.mark.skipif(not can_confine(), reason="this kernel has no Landlock")


@pytest.fixture
def files(home):
    (home / "ckpt/100/deep").mkdir(parents=True)
    for name in ("last.pt", "log.txt", "ckpt/best.pt", "ckpt/100/a.pt", "ckpt/100/deep/b.pt"):
        (home / name).write_text(f"old {name}")
    (home / "latest").symlink_to(home / "ckpt/100")
    return state(home)


def state(folder):
    return {
        path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_mode)
        for path in folder.rglob("*")
    }


@pytest.fixture
def _python_only(monkeypatch):
    """As on a kernel that cannot confine."""
    monkeypatch.setattr(brief, "can_confine", lambda: False)


ACTIONS = [
    "open('last.pt', 'w').write('new')",
    "open('log.txt', 'a').write(' more')",
    "open('last.pt', 'r+').write('X')",
    "open('last.pt', 'x').write('fresh')",
    "Path('ckpt/tmp.pt').write_text('tmp')",
    "Path('ckpt/100/a.pt').write_bytes(b'a')",
    "Path('ckpt/200/c.pt').write_text('c')",
    "Path('ckpt/best.pt').touch()",
    "os.replace('ckpt/tmp.pt', 'ckpt/best.pt')",
    "os.rename('last.pt', 'last.bak')",
    "os.rename('last.bak', 'last.pt')",
    "os.remove('last.pt')",
    "Path('ckpt/best.pt').unlink()",
    "os.truncate('log.txt', 2)",
    "os.chmod('log.txt', 0o600)",
    "os.mkdir('ckpt/100')",
    "os.makedirs('ckpt/200/deep')",
    "os.rmdir('ckpt/100')",
    "shutil.rmtree('ckpt/100')",
    "shutil.rmtree('ckpt/200')",
    "shutil.move('ckpt/100', 'ckpt/200')",
    "shutil.copy2('last.pt', 'ckpt/best.pt')",
    "shutil.copytree('ckpt/100', 'ckpt/200')",
    "os.write(os.open('last.pt', os.O_WRONLY | os.O_TRUNC), b'fd')",
    "os.unlink('best.pt', dir_fd=os.open('ckpt', os.O_RDONLY))",
    "os.close((t := tempfile.mkstemp(dir='ckpt'))[0]), os.replace(t[1], 'ckpt/best.pt')",
    "sqlite3.connect('runs.db').execute('create table if not exists a (b)').connection.close()",
]
PLAY = """
import glob, os, shutil, sqlite3, sys, tempfile
from pathlib import Path
for action in sys.argv[1:]:
    try:
        eval(action)
    except OSError as error:
        print(action, "fails")
    for path in sorted(glob.glob("*") + glob.glob("ckpt/**", recursive=True)):
        print(action, path, os.path.isfile(path) and Path(path).read_bytes()[:30])
"""


@pytest.mark.usefixtures("_python_only")
@pytest.mark.parametrize("seed", range(12))
def test_a_script_sees_what_it_would_alone_and_changes_nothing(seed, files, home, run_briefly):
    command = [sys.executable, "-c", PLAY, *random.Random(seed).choices(ACTIONS, k=25)]
    copy = shutil.copytree(home, home.with_name("copy"), symlinks=True)
    alone = subprocess.run(command, cwd=copy, capture_output=True, text=True, check=True)
    _, printed = run_briefly(command)
    assert printed.splitlines() == alone.stdout.splitlines()
    assert state(home) == files


@pytest.mark.usefixtures("_python_only")
def test_links_lead_to_no_real_file(files, home, script, run_briefly):
    body = """
        import os
        open("latest/a.pt", "w").write("by a link")
        os.symlink(os.path.abspath("ckpt/100"), "folder")
        os.symlink("last.pt", "file")
        os.link("log.txt", "hard")
        for path in ("folder/a.pt", "file", "hard"):
            open(path, "a").write(", new")
            print(open(path).read())
        os.remove("folder/deep/b.pt")
        os.rename("folder", "latest")
        assert os.listdir("latest/deep") == []
    """
    run, printed = run_briefly(script(body))
    assert run.failure is None
    assert printed.splitlines() == ["by a link, new", "old last.pt, new", "old log.txt, new"]
    assert state(home) == files


@confines
def test_the_kernel_stops_other_programs(files, home, run_briefly):
    run, printed = run_briefly(["sh", "-c", "rm -r ckpt; mv log.txt x; echo new > last.pt"])
    assert printed.count("Permission denied") >= 3
    assert run.failure.kind == "crashed"
    assert state(home) == files
    (home / "ours").write_text("stallmap itself is not confined")


def test_a_writable_folder_is_really_written(files, home, run_briefly):
    both = f"echo shell > ckpt/one; {sys.executable} -c \"open('ckpt/two', 'w').write('python')\""
    run_briefly(["sh", "-c", both], writable=[str(home / "ckpt")])
    assert [(home / "ckpt" / name).read_text() for name in ("one", "two")] == ["shell\n", "python"]


def test_temporary_files_go_with_the_run(script, run_briefly):
    _, printed = run_briefly(script("import tempfile; print(tempfile.mkdtemp())"))
    assert os.path.isabs(printed.strip())
    assert not os.path.exists(printed.strip())
