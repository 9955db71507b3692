import pytest

from tffarm.errors import InvalidInputError
from tffarm.sources.git_addresses import GitAddress, parse_git_address


@pytest.mark.parametrize(
    ("text", "url", "ref"),
    [
        ("https://host/o/repo.git", "https://host/o/repo.git", None),
        ("https://host/o/repo", "https://host/o/repo", None),
        ("git+https://host/o/repo@v1.0", "https://host/o/repo", "v1.0"),
        ("https://me:secret@host/repo.git@feature/a@b", "https://me:secret@host/repo.git", "feature/a@b"),
        ("git+ssh://git@host:2222/repo.git@main", "ssh://git@host:2222/repo.git", "main"),
        ("git@host:o/repo.git@abc123", "git@host:o/repo.git", "abc123"),
        ("git+git@host:o/repo", "git@host:o/repo", None),
        ("alias:o/repo.git", "alias:o/repo.git", None),
        ("git+file:///home/a@b/my repo.git", "file:///home/a@b/my repo.git", None),
    ],
)
def test_an_address_is_split_from_its_ref(text, url, ref):
    assert parse_git_address(text) == GitAddress(url=url, ref=ref)


def test_pips_fragment_names_a_folder():
    assert parse_git_address("git+https://host/r@v1#egg=x&subdirectory=c++/my%20op/").subdirectory == "c++/my op"


@pytest.mark.parametrize("text", [".", "ops/repo.git", "a@b.cc", "C:\\ops", "git+ops", "-u@host:repo"])
def test_a_path_is_no_address(text):
    assert parse_git_address(text) is None


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("https://token@host/r.git?key=1", "https://host/r.git"),
        ("https://me:p@ss@host/r.git", "https://host/r.git"),
        ("ssh://git:secret@host/r.git", "ssh://git@host/r.git"),
        ("git@host:r.git", "git@host:r.git"),
        ("https://host:8443/r.git@v1", "https://host:8443/r.git"),
    ],
)
def test_the_public_address_has_no_credentials(text, public):
    assert parse_git_address(text).public_url == public


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("git+ext::program", "no git address"),
        ("ftp://host/repo.git", "no git address"),
        ("https://me:secret@host/r.git@--option", "not the name of a branch"),
        ("https://me:a/secret@host/r.git", "write / as %2F"),
        ("git+https://me:secret?a@host/r.git@v1", "write / as %2F"),
        ("https://host/r.git@a:b", "not the name of a branch"),
        ("https://host/r.git@", "not the name of a branch"),
        ("https://host/r.git#main", "A branch goes after an @"),
        ("https://host/r.git#subdirectory=../x", "must be a folder of the repository"),
        ("https://host/r/archive/v1.tar.gz", "is an archive"),
    ],
)
def test_a_malformed_address_is_refused_without_its_credentials(text, reason):
    with pytest.raises(InvalidInputError, match=reason) as refusal:
        parse_git_address(text)
    assert "secret" not in str(refusal.value)
