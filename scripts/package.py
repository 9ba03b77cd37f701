#!/usr/bin/env python3
"""Writes the .deb, the tarball, their checksums and the install script for a built program. `make package` runs it."""

import argparse
import gzip
import hashlib
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import manual

ROOT = Path(__file__).resolve().parents[1]
# Debian's packages of the libraries that are linked in, whose notices travel with the program.
LINKED = """libboost*-dev libbsd-dev libcli11-dev libcmark-gfm-dev libedit-dev libffi-dev libfmt-dev libglib2.0-dev
    libgmime-3.0-dev libgumbo-dev libicu-dev libmd-dev libminizip-dev libncurses-dev libpcre2-dev
    libpugixml-dev libsqlite3-dev libssl-dev libutf8proc-dev libxxhash-dev nlohmann-json3-dev zlib1g-dev
    libexif-dev libjpeg*-dev libpng-dev libwebp-dev
    fonts-katex libjs-highlight.js libjs-katex libjs-marked node-dompurify""".split()
C_LIBRARY = re.compile(r"(libc|libm|libdl|librt|libpthread|ld-linux[\w-]*)\.so\.\d+")


def output(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def oldest_glibc(*binaries: Path) -> str:
    """Refuses a program that needs any other library, which the packages would not bring."""
    headers = output("objdump", "-p", *binaries)
    if others := [name for name in re.findall(r"NEEDED\s+(\S+)", headers) if not C_LIBRARY.fullmatch(name)]:
        raise SystemExit(f"error: the build needs {', '.join(others)}; make it with the preset `package`")
    versions = [(int(major), int(minor)) for major, minor in re.findall(r"GLIBC_(\d+)\.(\d+)", headers)]
    return ".".join(map(str, max(versions)))


def stage(binary: Path, version: str, prefix: Path) -> None:
    """Lays out what both packages hold."""
    write(prefix / "bin/onebit", binary.read_bytes(), 0o755)
    output("strip", prefix / "bin/onebit")
    (prefix / "bin/onebit-server").symlink_to("onebit")
    share = prefix / "share"
    commands = manual.read_commands(binary, [])
    write(share / "man/man1/onebit.1.gz", gzip.compress(manual.man_page(commands, version).encode(), mtime=0))
    write(share / "bash-completion/completions/onebit", manual.bash_completion(commands))
    write(share / "zsh/vendor-completions/_onebit", manual.zsh_completion(commands))
    write(share / "fish/vendor_completions.d/onebit.fish", manual.fish_completion(commands))
    (share / "man/man1/onebit-server.1.gz").symlink_to("onebit.1.gz")
    (share / "bash-completion/completions/onebit-server").symlink_to("onebit")
    write(share / "onebit/onebit.service", (ROOT / "packaging/onebit.service").read_bytes())
    write(share / "onebit/onebit.default", (ROOT / "packaging/onebit.default").read_bytes())
    write(share / "onebit/lemond-onebit.conf", (ROOT / "deploy/lemond-onebit.conf").read_bytes())
    doc = share / "doc/onebit"
    write(doc / "copyright", (ROOT / "LICENSE").read_bytes())
    pages = [*ROOT.glob("docs/**/*.md"), *ROOT.glob("docs/**/*.png")]
    for page in [ROOT / "README.md", ROOT / "LICENSE", *pages, *ROOT.glob("deploy/*")]:
        write(doc / page.relative_to(ROOT), page.read_bytes())
    for pattern in LINKED:
        for notice in Path("/usr/share/doc").glob(f"{pattern}/copyright"):
            write(doc / "licenses" / notice.parent.name.removesuffix("-dev"), notice.read_bytes())


def stage_library(build: Path, prefix: Path) -> None:
    output("cmake", "--install", build, "--component", "library", "--strip", "--prefix", prefix)
    for example in ROOT.glob("examples/*.*"):
        write(prefix / "share/doc/onebit/examples" / example.name, example.read_bytes())


def make_deb(prefix: Path, root: Path, version: str, glibc: str, folder: Path) -> Path:
    shutil.copytree(prefix, root / "usr", symlinks=True)
    extras = root / "usr/share/onebit"
    for path in extras.iterdir():
        write(path, path.read_text().replace("/usr/local/bin/", "/usr/bin/"))
    for name, place in [
        ("onebit.service", "lib/systemd/system/onebit.service"),
        ("onebit.default", "etc/default/onebit"),
    ]:
        write(root / place, (extras / name).read_bytes())
        (extras / name).unlink()
    architecture = output("dpkg", "--print-architecture").strip()
    size = sum(path.lstat().st_size for path in root.rglob("*") if not path.is_dir()) // 1024
    control = (ROOT / "packaging/control").read_text()
    write(root / "DEBIAN/control", control.format(version=version, architecture=architecture, glibc=glibc, size=size))
    write(root / "DEBIAN/conffiles", "/etc/default/onebit\n")
    write(root / "DEBIAN/triggers", "activate-noawait ldconfig\n")
    for script in ("postinst", "prerm"):
        write(root / "DEBIAN" / script, (ROOT / "packaging" / script).read_bytes(), 0o755)
    for path in [root, *filter(Path.is_dir, root.rglob("*"))]:
        path.chmod(0o755)
    deb = folder / f"onebit_{version}_{architecture}.deb"
    output("dpkg-deb", "--root-owner-group", "-Zxz", "-z3", "--build", root, deb)
    return deb


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path, help="where the packages go")
    parser.add_argument("--library", type=Path, metavar="BUILD", help="add the libonebit of this build folder")
    options = parser.parse_args()
    binary, folder = options.binary.resolve(), options.folder.resolve()
    glibc = oldest_glibc(binary, *([options.library / "lib/libonebit.so"] if options.library else []))
    version = output(binary, "--version").split()[-1]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        prefix = Path(temporary) / f"onebit-{version}-linux-{platform.machine()}"
        stage(binary, version, prefix)
        if options.library:
            stage_library(options.library, prefix)
        packages = [folder / f"{prefix.name}.tar.gz"]
        output(
            "tar",
            "--sort=name",
            "--owner=0",
            "--group=0",
            "--mode=go=rX",
            "-C",
            temporary,
            "-czf",
            packages[0],
            prefix.name,
        )
        if shutil.which("dpkg-deb"):
            packages.append(make_deb(prefix, Path(temporary) / "deb", version, glibc, folder))
        else:
            print("warning: there is no dpkg-deb, so there is no .deb")
    for package in packages:
        write(
            folder / f"{package.name}.sha256", f"{hashlib.sha256(package.read_bytes()).hexdigest()}  {package.name}\n"
        )
        print(package)
    write(folder / "install.sh", (ROOT / "packaging/install.sh").read_bytes(), 0o755)
    write(folder / "Dockerfile", (ROOT / "packaging/Dockerfile").read_text().replace("onebit_*", f"onebit_{version}_*"))


if __name__ == "__main__":
    main()
