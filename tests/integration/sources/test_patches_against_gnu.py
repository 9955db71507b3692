"""The farm's patcher beside GNU patch and Git, on diffs that the real tools wrote."""

import random
import subprocess

import pytest

from tests.harness.folders import GIT, write
from tests.harness.patches import patched
from tffarm.errors import InvalidInputError


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def by_gnu(folder, patch):
    command = ["patch", "-p1", "--forward", "--batch", "--no-backup-if-mismatch", "--reject-file=-"]
    is_applied = subprocess.run(command, input=patch, cwd=folder, capture_output=True).returncode == 0
    return files_in(folder) if is_applied else None


def edited(lines, chance, edits):
    lines = list(lines)
    for _ in range(edits):
        start = chance.randint(0, len(lines))
        lines[start : start + chance.randint(0, 2)] = chance.choices("abcdefghij}}}", k=chance.randint(0, 3))
    return lines


@pytest.mark.parametrize("cases", [300, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_drifted_file_gets_gnu_patchs_result_or_its_refusal(tmp_path, cases):
    chance, outcomes = random.Random(cases), []
    for _ in range(cases):
        old = chance.choices("abcdefghij}}}", k=chance.randint(1, 60))
        versions = {"a": old, "b": edited(old, chance, 3), "drifted": edited(old, chance, chance.randint(0, 3))}
        texts = {f"{name}/f": "\n".join(lines) + "\n" for name, lines in versions.items()}
        unfinished = chance.choice([[], [], [], ["b/f"], ["a/f", "drifted/f"], [*texts]])
        write(tmp_path, texts | {name: texts[name][:-1] for name in unfinished})
        command = ["diff", f"-U{chance.choice([0, 1, 2, 3, 3, 3, 5])}", "a/f", "b/f"]
        patch = subprocess.run(command, cwd=tmp_path, capture_output=True).stdout
        if not patch:
            continue
        before = files_in(tmp_path / "drifted")
        try:
            ours = patched(before, patch)
        except InvalidInputError:
            ours = None

        assert ours == by_gnu(tmp_path / "drifted", patch), (before, patch)
        outcomes.append(ours is None)
    assert 0.05 < sum(outcomes) / len(outcomes) < 0.6


LONG = "".join(f"line {number}\n" for number in range(30))
BEFORE = {"keep.c": LONG, "old name.c": LONG.upper(), "gone.c": "x\n", "é.c": "1\n", "run.sh": "true\n", "empty": ""}
BEFORE |= {"windows.c": "a\r\nb\r\n", "unfinished.c": "a\nb"}
CHANGES = (
    "cp keep.c copy.c && echo more >> keep.c && mkdir new && mv 'old name.c' 'new/new name.c' && rm gone.c && "
    "echo end >> 'new/new name.c' && echo 2 > é.c && echo added > new/added.c && chmod +x run.sh && "
    r"printf 'a\r\nB\r\n' > windows.c && printf 'a\nB' > unfinished.c"
)
COMMIT = f"git add -A && {GIT} commit -qm 'Change\n\n--- not a diff'"


@pytest.mark.parametrize(
    "make",
    [
        "rm empty && touch 'new/no text' && git add -A && git diff --cached -C -C",
        f"{COMMIT} && mv keep.c kept.c && echo again >> copy.c && {COMMIT} && git format-patch -2 --stdout",
        "cd .. && TZ=EST5 diff -ruN -x .git a b; true",
    ],
)
def test_files_are_added_deleted_renamed_and_copied(tmp_path, make):
    write(tmp_path / "a", BEFORE)
    write(tmp_path / "b", BEFORE, f"git init -q && {COMMIT} && {CHANGES}")
    patch = subprocess.check_output(make, shell=True, cwd=tmp_path / "b")

    assert patched(files_in(tmp_path / "a"), patch) == files_in(tmp_path / "b")
