"""Runs the preset `windows` under Wine, in a prefix of its own."""

import contextlib
import os
import pty
import re
import select
import shutil
import subprocess
import termios
import time
from pathlib import Path

from servers import PATIENCE, wait_for


class Wine:
    """Drive E: is `drive`, which also holds the user's caches. Windows' own code page there is 1252."""

    def __init__(self, build, drive):
        self.build, self.drive = build, drive
        self.program = build / "bin" / "onebit.exe"
        assert shutil.which("wine"), "Wine is missing; `make test-windows` installs it"
        assert self.program.is_file(), f"{self.program} is missing; `make test-windows` builds it"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(drive), "LC_ALL": "C.UTF-8", "TERM": "xterm"}
        self.env |= {"WINEPREFIX": str(build / "wine"), "WINEDEBUG": "-all"}
        self.env |= {"WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe="}

    def __enter__(self):
        """Starts Wine's own processes, which would otherwise keep the first program's pipes open."""
        (self.build / "wine").mkdir(exist_ok=True)
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(["wineserver", "--persistent"], env=self.env, check=False, **quiet)
        subprocess.run(["wine", "wineboot"], env=self.env, check=True, timeout=900, **quiet)
        link = self.build / "wine" / "dosdevices" / "e:"
        link.unlink(missing_ok=True)
        link.symlink_to(self.drive)
        return self

    def __exit__(self, *exception):
        subprocess.run(["wineserver", "--kill"], env=self.env, check=False)

    def path(self, path):
        if path.is_relative_to(self.drive):
            return "E:\\" + "\\".join(path.relative_to(self.drive).parts)
        return "Z:" + str(path).replace("/", "\\")

    def local(self, path):
        assert path.startswith("E:")
        return self.drive / path[3:].replace("\\", "/")

    def command(self, *arguments, program=None):
        words = [self.path(each) if isinstance(each, Path) else str(each) for each in arguments]
        return ["wine", str(program or self.program), *words]

    def __call__(self, *arguments, program=None, status=0, stdin=b"", **env):
        """The result has the bytes of standard output as `bytes`, and both streams as text, line ends and all."""
        result = subprocess.run(
            self.command(*arguments, program=program),
            input=stdin,
            capture_output=True,
            cwd=self.drive,
            env=self.env | {"XDG_CACHE_HOME": "E:\\caché 缓存"} | env,
            timeout=1800,
            check=False,
        )
        result.bytes = result.stdout
        result.stdout, result.stderr = result.stdout.decode(errors="replace"), result.stderr.decode()
        assert result.returncode == status, result.stdout[-3000:] + result.stderr
        return result

    @contextlib.contextmanager
    def started(self, *arguments, **streams):
        process = subprocess.Popen(self.command(*arguments), env=self.env, cwd=self.drive, **streams)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    @contextlib.contextmanager
    def console(self, *arguments):
        """Wine gives a program a console when it is started on a terminal."""
        child, terminal = pty.fork()
        if child == 0:
            os.execvpe("wine", self.command(*arguments), self.env)
        console = Console(child, terminal)
        try:
            yield console
        finally:
            if console.status is None:
                os.kill(child, 9)
                os.waitpid(child, 0)
            os.close(terminal)


class Console:
    def __init__(self, child, terminal):
        self.child, self.terminal, self.status = child, terminal, None

    def type(self, keys):
        wait_for(lambda: not termios.tcgetattr(self.terminal)[3] & termios.ICANON)  # as Wine makes it at the first read
        os.write(self.terminal, keys.encode())

    def read_until(self, pattern):
        """What was shown since the last call, without escape sequences and spaces, which the console redraws."""
        seen, shown = b"", ""
        deadline = time.monotonic() + PATIENCE
        while not re.search(pattern, shown):
            assert select.select([self.terminal], [], [], max(0, deadline - time.monotonic()))[0], shown
            assert time.monotonic() < deadline, shown[-1000:]
            seen += os.read(self.terminal, 4096)
            shown = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\s", "", seen.decode(errors="replace"))
        return shown

    def wait(self):
        with contextlib.suppress(OSError):
            while select.select([self.terminal], [], [], PATIENCE)[0] and os.read(self.terminal, 4096):
                pass
        self.status = os.waitstatus_to_exitcode(os.waitpid(self.child, 0)[1])
        return self.status
