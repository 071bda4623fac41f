"""Keeps a script from the user's files and from the network, with Linux's namespaces.

The ranks share a copy-on-write view of the whole file system: they read what is there and what they
have written, and all that they write goes with the run's scratch folder. This guards against
accidents. It would not hold a script that tried to get out.
"""

import contextlib
import ctypes
import fcntl
import os
import re
import socket
import stat
import struct
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from shardsim.processes import reap
from shardsim.protocol import Message
from shardsim.releases import SetupError

# In the order in which they are entered.
NAMESPACES = {"user": 0x10000000, "mnt": 0x20000, "net": 0x40000000}
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
SET_INTERFACE_FLAGS, INTERFACE_UP = 0x8914, 0x1
# These hold devices and the kernel's state, and no files of the user's.
SHARED_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))
SHARED_MEMORY = Path("/dev/shm")
# In the scratch folder. It is the same in all views, so that no start repeats another's search.
MINIATURES = "miniatures"

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments) != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")


def _mount(source: object, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    texts = [os.fsencode(str(each)) for each in (source, target, kind)]
    _call("mount", *texts, ctypes.c_ulong(flags), options.encode())


def _mount_points() -> set[Path]:
    def unescaped(field: bytes) -> Path:
        return Path(os.fsdecode(re.sub(rb"\\(\d{3})", lambda it: bytes([int(it[1], 8)]), field)))

    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return {unescaped(line.split(b" ")[4]) for line in lines}


class View:
    """Builds the copy-on-write view in `folder / "root"`."""

    def __init__(self, folder: Path, is_privileged: bool) -> None:
        self.folder = folder
        self.root = folder / "root"
        self.options = "redirect_dir=on" if is_privileged else "userxattr"
        self.layers = 0
        # An overlay does not show what is mounted below it, so these are laid out entry by entry.
        self.above_mounts = {above for point in _mount_points() for above in point.parents}

    def build(self, writable: Iterable[Path]) -> None:
        try:
            self._try_an_overlay()
        except OSError:  # A container's own overlay, or NFS, cannot take another's writes.
            _mount("tmpfs", self.folder, "tmpfs")
            self._try_an_overlay()
        self.root.mkdir()
        self._cover(Path("/"))
        for folder in (SHARED_MEMORY.resolve(), *sorted(writable)):
            if folder.is_dir() and folder not in self.above_mounts:
                self._cover(folder)

    def _try_an_overlay(self) -> None:
        empty = self.folder / "empty"
        empty.mkdir()
        self._overlay(empty, empty)

    def _cover(self, real: Path) -> None:
        seen = self.root / real.relative_to("/")
        if real in SHARED_FOLDERS:
            _mount(real, seen, flags=BIND | RECURSIVE)
        elif real in self.above_mounts:
            seen.chmod(stat.S_IMODE(real.stat().st_mode) | stat.S_IRWXU)
            for entry in real.iterdir():
                with contextlib.suppress(OSError):  # What cannot be read need not be seen.
                    self._add(entry, seen / entry.name)
        else:
            try:
                self._overlay(real, seen)
            except OSError:
                self._bind_read_only(real, seen)

    def _add(self, real: Path, seen: Path) -> None:
        if real.is_symlink():
            seen.symlink_to(os.readlink(real))
        elif real.is_dir():
            seen.mkdir()
            self._cover(real)
        elif real.is_file():
            seen.touch()
            self._bind_read_only(real, seen)

    def _overlay(self, real: Path, seen: Path) -> None:
        self.layers += 1
        place = self.folder
        if real == SHARED_MEMORY.resolve():  # It stays in memory, where NCCL pins it.
            (place := place / f"memory-{self.layers}").mkdir()
            _mount("tmpfs", place, "tmpfs")
        upper, work = (place / f"{name}-{self.layers}" for name in ("upper", "work"))
        work.mkdir()
        upper.mkdir()
        upper.chmod(stat.S_IMODE(real.stat().st_mode) | stat.S_IRWXU)
        # By descriptor, since a name may hold the commas and colons that separate options.
        named = {"lowerdir": real, "upperdir": upper, "workdir": work}
        opened = {key: os.open(path, os.O_PATH) for key, path in named.items()}
        try:
            options = [f"{key}=/proc/self/fd/{number}" for key, number in opened.items()]
            _mount("overlay", seen, "overlay", options=",".join([*options, self.options]))
        finally:
            for number in opened.values():
                os.close(number)

    def _bind_read_only(self, real: Path, seen: Path) -> None:
        # Without privileges a mount's restrictions must be repeated, which have the same bits.
        kept = os.statvfs(real).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        _mount(real, seen, flags=BIND)
        try:
            _mount("", seen, flags=REMOUNT | BIND | READ_ONLY | kept)
        except OSError:
            _call("umount", os.fsencode(seen))
            raise


def _top_of_own(path: Path) -> Path:
    """The highest folder from which all the way down to the path is this user's own.

    Without privileges, an overlay cannot take a write below a folder of somebody else's.
    """
    existing = [each for each in (path, *path.parents) if os.path.isdir(each)]
    for folder in existing:
        owner = folder.stat()
        if (owner.st_uid, owner.st_gid) != (os.getuid(), os.getgid()):
            return folder
    return existing[-1]


def _unshare(kinds: list[str]) -> bool:
    """Returns whether it could be done without a user namespace."""
    flags = sum(NAMESPACES[kind] for kind in kinds)
    with contextlib.suppress(PermissionError):
        _call("unshare", flags)
        return True
    user, group = os.getuid(), os.getgid()
    _call("unshare", flags | NAMESPACES["user"])
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return False


def _set_up(folder: Path, kinds: list[str], arguments: list[str]) -> None:
    named = [os.getcwd(), str(Path.home()), *(each.rpartition("=")[2] for each in arguments)]
    tops = {_top_of_own(Path(os.path.realpath(each))) for each in named}
    is_privileged = _unshare(kinds)
    if "net" in kinds:
        with socket.socket() as handle:
            fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", INTERFACE_UP))
    if "mnt" in kinds:
        _mount("", Path("/"), flags=RECURSIVE | PRIVATE)
        folder.mkdir()
        in_files = [it for it in tops if not any(map(it.is_relative_to, SHARED_FOLDERS))]
        view = View(folder, is_privileged)
        view.build([] if is_privileged else in_files)
        shared = folder.parent.with_name(MINIATURES).resolve()
        _mount(shared, view.root / shared.relative_to("/"), flags=BIND)


def create(scratch: str, *, files: bool, network: bool, arguments: list[str]) -> Message:
    """For the fork server, which stays outside. Returns what `join` and `enter` take."""
    kinds = ["mnt"] * files + ["net"] * network
    if not kinds:
        return {"namespaces": {}}
    Path(scratch, MINIATURES).mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=scratch), "view")
    own_end, its_end = socket.socketpair()
    builder = os.fork()
    if builder == 0:
        try:
            own_end.close()
            _set_up(folder, kinds, arguments)
            its_end.sendall(b"ready")
            its_end.recv(1)  # The namespaces would end with this process, until they are opened.
        except Exception as error:
            its_end.sendall(str(error).encode(errors="replace"))
        finally:
            os._exit(0)
    its_end.close()
    try:
        with own_end:
            if (answer := own_end.recv(4096).decode(errors="replace")) != "ready":
                raise SetupError(
                    f"the script cannot be kept from your files and the network here ({answer}). "
                    "That takes user namespaces and Linux 5.11; docs/launch.md says how to allow "
                    "them. --allow-writes and --allow-network run it without that protection"
                )
            files_of = {kind: f"/proc/{builder}/ns/{kind}" for kind in NAMESPACES}
            opened = {
                kind: os.open(file, os.O_RDONLY)
                for kind, file in files_of.items()
                if not os.path.samefile(file, f"/proc/self/ns/{kind}")
            }
    finally:
        reap(builder)
    paths = {kind: f"/proc/{os.getpid()}/fd/{number}" for kind, number in opened.items()}
    return {"namespaces": paths, "root": str(folder / "root")}


def join(isolation: Message | None) -> None:
    """For a rank, while it has one thread. It still sees the real files."""
    if not isolation or not (namespaces := isolation["namespaces"]):
        return
    here = os.getcwd()
    opened = {kind: os.open(path, os.O_RDONLY) for kind, path in namespaces.items()}
    for kind, descriptor in opened.items():
        _call("setns", descriptor, NAMESPACES[kind])
        os.close(descriptor)
    os.chdir(here)


def enter(isolation: Message, note: Callable[[str], None]) -> None:
    """After `join`."""
    here = os.getcwd()
    if "mnt" in isolation["namespaces"]:
        os.chroot(isolation["root"])
        os.chdir(here)
        note("what the script wrote or removed was so only for itself, and no real file changed")
    if "net" in isolation["namespaces"]:
        note("the script had no network, and Hugging Face's hub was offline")
