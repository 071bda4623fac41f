"""Runs regressions on releases of DeepSpeed, and compares the results with what they record."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Those that the founding reports are about, and the newest.
RELEASES = ["0.16.4", "0.17.6", "0.18.0", "0.19.4", "0.19.5", "0.20.3"]
KEY = "deepspeed:\n"
ITEM = re.compile(r'  - (?:passes|fails): \[(.*)\]\n(?:    cause: (".*")\n)?')

Record = dict[str, str]  # The cause by release, empty for a pass. Nothing if it cannot be judged.


def read_record(text: str) -> Record:
    items = ITEM.findall(text.partition("\n" + KEY)[2])
    return {
        it: json.loads(cause or '""') for releases, cause in items for it in releases.split(", ")
    }


def with_record(text: str, record: Record) -> str:
    """The key is the file's last."""
    releases = sorted(record, key=lambda release: [int(part) for part in release.split(".")])
    items = []
    for cause in dict.fromkeys(record[release] for release in releases):
        listed = ", ".join(release for release in releases if record[release] == cause)
        fails = f"  - fails: [{listed}]\n    cause: {json.dumps(cause)}\n"
        items.append(fails if cause else f"  - passes: [{listed}]\n")
    scenario = text.partition("\n" + KEY)[0].rstrip("\n") + "\n"
    return scenario + (KEY + "".join(items) if items else "")


def observe(program: Path, files: list[Path], release: str) -> list[str | None]:
    with tempfile.TemporaryDirectory() as out:
        flags = ["--target", f"deepspeed=={release}", "--json", "--out", out]
        result = subprocess.run([program, "run", *files, *flags], stdout=subprocess.PIPE)
    if not result.stdout:
        sys.exit(result.returncode)
    reports = json.loads(result.stdout)
    causes: list[str | None] = []
    for report in reports if len(files) > 1 else [reports]:
        if report["verdict"] == "fail" and report["findings"]:
            causes.append(report["findings"][0]["cause"])
        else:
            causes.append("" if report["verdict"] == "pass" else None)
    return causes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: every regression")
    parser.add_argument("--release", action="append", help=f"default: {', '.join(RELEASES)}")
    parser.add_argument("--record", action="store_true", help="write what differs into the files")
    parser.add_argument("--program", type=Path, default=ROOT / "shardsim")
    arguments = parser.parse_args()
    files = arguments.files or sorted(ROOT.glob("regressions/*.yaml"))

    differences = 0
    for release in arguments.release or RELEASES:
        for file, cause in zip(files, observe(arguments.program, files, release), strict=True):
            text = file.read_text()
            record = read_record(text)
            if record.pop(release, None) == cause:
                continue
            differences += 1
            print(
                f"{file.stem} on {release}: {'not judged' if cause is None else cause or 'passes'}"
            )
            if arguments.record:
                file.write_text(
                    with_record(text, record | ({} if cause is None else {release: cause}))
                )
    return 1 if differences and not arguments.record else 0


if __name__ == "__main__":
    sys.exit(main())
