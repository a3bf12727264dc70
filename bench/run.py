"""Runs the benchmarks, and writes their tables and charts into the docs and the README."""

import argparse
import signal
import sys
from pathlib import Path

import builds
import measuring
import rendering
from sections import BENCH, SECTIONS, Section

ROOT = BENCH.parent


def section_name(text: str) -> str:
    if text not in SECTIONS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(SECTIONS)}")
    return text


def folder(text: str) -> Path:
    return Path(text).absolute()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", type=section_name, help=f"default: all of {', '.join(SECTIONS)}")
    add("--skip", nargs="+", type=section_name, default=[], metavar="SECTION")
    add("--quick", action="store_true", help="fewer repeats")
    add("--timeout", type=float, metavar="SECONDS", help="for each section, in place of its own")
    add("--results", type=folder, default=ROOT / "build-results", help="the folder of raw results")
    add("--build", type=folder, default=ROOT / "build", help="Meson's build folder")
    add("--pages", type=folder, default=ROOT, help="the folder with README.md and docs")
    step = parser.add_mutually_exclusive_group().add_argument
    step("--measure-only", action="store_true", help="leave the pages alone")
    step("--render-only", action="store_true", help="from saved results; it needs no GPU")
    return parser.parse_args()


def configured(section: Section, options: argparse.Namespace, rmm: Path | None) -> Section:
    program, *arguments = (
        word.replace("{build}", str(options.build)).replace("{results}", str(options.results))
        for word in (*section.command, *(section.quick if options.quick else ()))
    )
    if section.with_rmm and rmm:
        arguments = ["--rmm", str(rmm), *arguments]
        section = section._replace(packages=(*section.packages, "librmm"))
    seconds = options.timeout or section.seconds * (1 if options.quick else 2)
    return section._replace(command=(program, *arguments), seconds=seconds)


def measure(names: list[str], options: argparse.Namespace) -> list[str]:
    sections = {name: SECTIONS[name] for name in names}
    if not builds.build_programs(options.build, sections.values()):
        sys.exit("the benchmarks do not build; scripts/setup installs what they need")
    wants_rmm = any(section.with_rmm for section in sections.values())
    rmm = builds.build_rmm_pool(options.build) if wants_rmm else None
    # Unwinding ends the sections' processes, which no signal to our own group reaches.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    ready = {name: configured(section, options, rmm) for name, section in sections.items()}
    return measuring.measure(ready, options.results)


def main() -> None:
    options = parse_options()
    names = [n for n in SECTIONS if n in (options.sections or SECTIONS) and n not in options.skip]
    failed = [] if options.render_only else measure(names, options)
    if not options.measure_only:
        rendered = rendering.render(names, options.results, options.pages)
        if not rendered:
            sys.exit(f"{options.results} has no results to render")
        print(f"rendered {', '.join(rendered)}", file=sys.stderr)
    if failed:
        sys.exit(f"{', '.join(failed)} did not finish; the logs are in {options.results}")


if __name__ == "__main__":
    main()
