import hashlib
import json
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.harness.farms import EXAMPLES, environment, serve

OP = EXAMPLES / "running_max"
MARKUP = "<img src=x onerror=alert(1)>"
ENDLESS = b"constexpr long spin(int n) { return n < 2 ? 1 : spin(n - 1) + spin(n - 2); }\nstatic_assert(spin(80));\n"
FIRST_BUILD = 600_000


@pytest.fixture(scope="module")
def build(farm):
    return farm.client.build({"tensorflow": "2.19.1"}, OP)


def test_an_op_is_submitted_and_downloaded(visit, farm, tmp_path):
    folder = shutil.copytree(OP, tmp_path / "my opé")
    (folder / "tffarm.toml").write_text('[[libraries]]\nname = "my opé"\nsrcs = ["*.cc"]\n')
    page = visit(farm.url)
    page.get_by_role("link", name="Submit", exact=True).click()
    page.get_by_label("Or a folder").set_input_files(folder)
    page.get_by_label("TensorFlow").fill("2.99")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("2.99 has no wheel")

    page.get_by_label("TensorFlow").fill("2.19.1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("my opé.so", timeout=FIRST_BUILD)
    expect(page.get_by_role("log")).to_contain_text("Succeeded.")
    expect(page.locator(".timeline")).to_contain_text("load test")
    expect(page.locator(".tree")).to_contain_text("libtensorflow_framework.so.2")

    (artifact,) = farm.client.get(urlsplit(page.url).path.rpartition("/")[2]).artifacts
    with page.expect_download() as download:
        page.get_by_role("link", name="my opé.so").click()
    assert hashlib.sha256(download.value.path().read_bytes()).hexdigest() == artifact.sha256

    commands = page.locator(".command pre").all_inner_texts()
    assert len(commands) == 2
    for command in commands:
        variables = environment({}) | {"PATH": f"{sys.prefix}/bin:/usr/bin"}
        subprocess.run(command, shell=True, cwd=tmp_path, env=variables, check=True, timeout=60)
        assert hashlib.sha256((tmp_path / "my opé.so").read_bytes()).hexdigest() == artifact.sha256
        (tmp_path / "my opé.so").unlink()


def test_a_running_builds_log_and_steps_are_live_until_it_is_cancelled(visit, farm):
    page = visit(f"{farm.url}/submit")
    page.get_by_label("Source files").set_input_files([{"name": "endless.cc", "mimeType": "", "buffer": ENDLESS}])
    page.get_by_label("TensorFlow").fill("2.19.1")
    page.get_by_text("Other fields").click()
    library = {"name": "endless", "srcs": ["*.cc"], "cxx_flags": ["-fconstexpr-steps=2000000000"]}
    page.get_by_label("As JSON").fill(json.dumps({"libraries": [library]}))
    page.get_by_role("button", name="Build").click()
    expect(page.get_by_role("log")).to_contain_text("Compiling endless.cc", timeout=FIRST_BUILD)
    compiling = page.locator(".timeline li", has_text="compile")
    expect(compiling).not_to_have_text(compiling.text_content())
    expect(page.locator("#news .badge")).to_have_text("running")
    farm.client.cancel(urlsplit(page.url).path.rpartition("/")[2])
    expect(page.get_by_role("log")).to_contain_text("Cancelled.")
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)


def test_a_failed_check_shows_its_cause_above_the_tree(visit, farm, build, tmp_path):
    library = farm.client.download(build.artifacts[0], tmp_path).rename(tmp_path / f"{MARKUP}.so")
    (report,) = farm.client.check(library, tensorflow="2.15.1")
    page = visit(f"{farm.url}/check")
    page.get_by_label("A library").set_input_files(library)
    page.get_by_label("TensorFlow").fill("2.15.1")
    page.get_by_role("button", name="Check").click()
    finding = page.locator(".finding").first
    expect(finding).to_contain_text(f"error: {report.findings[0].code}")
    expect(finding).to_contain_text(report.findings[0].fix.replace("`", ""))
    expect(page.get_by_role("heading", level=2)).to_contain_text(MARKUP)
    assert finding.bounding_box()["y"] < page.locator(".tree").bounding_box()["y"]
    assert page.locator("main img").count() == 0


def test_a_compilers_errors_stay_text(visit, farm):
    page = visit(f"{farm.url}/submit")
    source = {"name": "bad.cc", "mimeType": "text/plain", "buffer": f"#error </pre>{MARKUP}\r\n".encode()}
    page.get_by_label("Source files").set_input_files([source])
    page.get_by_label("TensorFlow").fill("2.19.1")
    page.get_by_role("button", name="Build").click()
    expect(page.locator(".failure")).to_contain_text(f"</pre>{MARKUP}", timeout=FIRST_BUILD)
    expect(page.get_by_role("log")).to_contain_text(f"</pre>{MARKUP}")
    assert page.locator("main img").count() == 0


def test_an_error_is_explained_by_keyboard_alone(visit, farm):
    page = visit(f"{farm.url}/explain")
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    page.keyboard.insert_text("NotFoundError: op.so: undefined symbol: _ZTIN10tensorflow8OpKernelE")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#outcome")).to_contain_text("tensorflow_framework")
    expect(page.locator("#outcome")).to_be_focused()


def test_builds_are_filtered(visit, farm, build):
    page = visit(farm.url)
    page.get_by_label("State").select_option("succeeded")
    page.get_by_label("Kind").select_option("op")
    page.get_by_label("TensorFlow").fill("2.19")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("kind=op"))
    listed = farm.client.builds(state="succeeded", kind="op", tensorflow="2.19").builds
    assert page.locator(".builds a").first.get_attribute("href") == f"/builds/{listed[0].id}"
    assert set(page.locator(".builds .badge").all_inner_texts()) == {"succeeded"}
    page.get_by_label("TensorFlow").fill("0.1")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No build matches")).to_be_visible()


def test_a_token_signs_in_to_build_from_the_grid_and_cancel(visit, tmp_path):
    with serve(tmp_path, "--no-worker", admin_token="a; long=secret") as locked:
        page = visit(f"{locked.url}/targets")
        for token in ("wrong", "a; long=secret"):
            page.get_by_label("Token").fill(token)
            with page.expect_navigation():
                page.keyboard.press("Enter")
        assert page.evaluate("document.cookie") == ""
        page.get_by_role("button", name="Build 2.19.1 for linux-aarch64, CPU").click()
        expect(page.locator("#news")).to_contain_text("No live worker")
        expect(visit(f"{locked.url}/targets").get_by_role("link", name="queued")).to_be_visible()
        expect(visit(f"{locked.url}/status").get_by_role("row", name="linux-aarch64 1 0 none")).to_be_visible()
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#news")).to_contain_text("cancelled")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_every_page_fits_a_phone_turns_dark_and_loads_nothing_from_elsewhere(visit, farm, build):
    page, asked = visit("about:blank"), []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    for path in ("", f"builds/{build.id}", "submit", "targets", "check", "explain", "status", "sign-in"):
        assert page.goto(f"{farm.url}/{path}").ok, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        assert max(map(int, re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor")))) < 40
    assert all(url.startswith(f"{farm.url}/") for url in asked)


def test_the_api_reference_loads_nothing_from_elsewhere(visit, farm):
    page = visit(f"{farm.url}/docs")
    expect(page.get_by_text("/v1/dry-runs")).to_be_visible()
    loaded = page.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert loaded
    assert [address for address in loaded if not address.startswith(farm.url)] == []
