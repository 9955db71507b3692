"""The `tffarm` command with a newer link checker, which notes every binary and fails those named `doomed`."""

from tffarm.linkcheck import report, rules


def newer_rule(process):
    is_doomed = "doomed" in process.root.name
    yield report.Finding(code="newer-rule", severity="error" if is_doomed else "note", message="New.", fix="")


if __name__ == "__main__":
    report.REVISION += 1
    rules.OTHER_RULES += (newer_rule,)
    from tffarm.cli import main

    main()
