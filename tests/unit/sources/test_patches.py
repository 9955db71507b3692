import pytest

from tests.harness.patches import patched
from tffarm.errors import InvalidInputError, TooLargeError

HEAD = b"--- a/op.c\n+++ b/op.c\n"
PATCH = HEAD + b"@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n"
OLD, NEW = b"one\ntwo\nthree\n", b"one\n2\nthree\n"


def crlf(text):
    return text.replace(b"\n", b"\r\n")


@pytest.mark.parametrize(
    "patch",
    [PATCH, crlf(PATCH), PATCH[:-1], b"\xef\xbb\xbf" + PATCH, b"\xff\xfe" + crlf(PATCH).decode().encode("utf-16-le")],
)
@pytest.mark.parametrize("saved", [bytes, crlf])
def test_a_file_keeps_its_line_endings_however_the_patch_was_saved(patch, saved):
    assert patched({"op.c": saved(OLD)}, patch) == {"op.c": saved(NEW)}


def test_a_patch_may_change_line_endings():
    assert patched({"op.c": b"a\r\n"}, HEAD + b"@@ -1 +1 @@\n-a\r\n+a\n") == {"op.c": b"a\n"}


def test_blank_lines_that_an_editor_trimmed_are_context():
    patch = HEAD + b"@@ -1,5 +1,5 @@\n a\n\n-b\n+B\n\tc\n"
    assert patched({"op.c": b"a\n\nb\n\tc\n\n"}, patch) == {"op.c": b"a\n\nB\n\tc\n\n"}


def test_of_a_backups_name_and_the_files_the_one_that_exists_is_patched():
    assert patched({"op.c": OLD}, PATCH.replace(b"a/op.c", b"a/op.c.orig")) == {"op.c": NEW}


def test_a_file_is_reached_through_a_link_to_its_folder():
    assert patched({"src/op.c": OLD}, PATCH.replace(b"/op", b"/in/op"), {"in": "src"}) == {"src/op.c": NEW}


@pytest.mark.parametrize(
    ("patch", "reason"),
    [
        (PATCH + b"@@ -9 +9 @@\n-nine\n+9\n", "hunk 2 of op.c, for line 9, matches no lines"),
        (PATCH + PATCH, "hunk 1 of op.c, for line 1, is applied already"),
        (PATCH.replace(b"op.c", b"other.c"), "the sources have no file other.c"),
        (PATCH.replace(b"op.c", b"link.c"), "link.c is a symbolic link"),
        (PATCH.replace(b"op.c", b"../op.c"), "leads outside the sources"),
        (PATCH.replace(b"a/", b""), "no first folder for `patch -p1` to strip"),
        (PATCH.replace(b"-1,3", b"-1,2"), "line 7 does not fit the line counts"),
        (PATCH + b"+four\n", "line 8 does not fit the line counts"),
        (PATCH + b" four\n@@ -9 +9 @@\n-nine\n+9\n", "line 9 starts a hunk of no file"),
        (b"--- /dev/null\n+++ b/op.c\n@@ -0,0 +1 @@\n+new\n", "creates op.c, which exists already"),
        (b"--- /dev/null\n+++ b/op.c/inner.c\n@@ -0,0 +1 @@\n+new\n", "lies inside 'op.c'"),
        (b"--- a/op.c\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n", "deletes op.c, which holds more"),
        (b"diff --git a/x b/x\nindex 1..2 100644\nGIT binary patch\n", "changes a binary file"),
        (b"diff --git a/x b/x\nnew file mode 120000\n", "changes a symbolic link"),
        (b"*** a/op.c\n--- b/op.c\n***************\n", "holds no unified diff"),
        (b"", "holds no unified diff"),
    ],
)
def test_a_refusal_names_the_patch_and_the_cause(patch, reason):
    with pytest.raises(InvalidInputError, match=r"^The patch fix\.patch does not apply: ") as refusal:
        patched({"op.c": OLD}, patch, {"link.c": "op.c"})
    assert reason in str(refusal.value)


def test_time_and_memory_are_limited():
    with pytest.raises(TooLargeError, match="limit of 0 seconds"):
        patched({"op.c": OLD}, PATCH, seconds=0)
    copies = b"".join(b"diff --git a/big b/%d\ncopy from big\ncopy to %d\n" % (n, n) for n in range(10))
    with pytest.raises(TooLargeError, match="one commit changes"):
        patched({"big": bytes(16 << 20)}, copies)
