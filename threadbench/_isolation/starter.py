"""The script that becomes a measured command, once it has set up what the command is to run in.

It reads a request from the socket that its argument names, answers when it is ready, and waits for
a byte before it replaces itself. So none of its own time is the command's. It runs once for each
run, and imports as little as it can.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` takes 5 ms to import
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NEW_MOUNTS, _NEW_IPC, _NEW_USER = 0x20000, 0x8000000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE, _PRIVATE = 1, 32, 4096, 8192, 16384, 1 << 18
_LOCKED_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a remount must repeat


class _ViewBuilder:
    """A builder that mounts a view under ``root`` in the run's folder, and chroots into it."""

    def __init__(self, plan: dict[str, Any]) -> None:
        import ctypes

        self._ctypes = ctypes
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._plan = plan
        self._options = "userxattr" if plan["as_user"] else "redirect_dir=on,metacopy=off"

    def _check(self, result: int, what: str) -> None:
        if result:
            number = self._ctypes.get_errno()
            raise OSError(number, f"{what}: {os.strerror(number)}")

    def _mount(self, source: str, target: str, flags: int, kind: str = "", data: str = "") -> None:
        words = map(os.fsencode, (source, target, kind))
        result = self._libc.mount(*words, self._ctypes.c_ulong(flags), os.fsencode(data))
        self._check(result, f"mounting {kind or 'a copy'} on {target.removeprefix('root')}")

    def _unshare(self) -> None:
        user, group = os.geteuid(), os.getegid()
        as_user = self._plan["as_user"]
        flags = _NEW_MOUNTS | _NEW_IPC | (_NEW_USER if as_user else 0)
        self._check(self._libc.unshare(flags), "making a user namespace")
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items() if as_user else ():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
        self._mount("none", "/", _RECURSIVE | _PRIVATE)

    def _overlay(self, path: str, lowers: list[str], layers: str) -> None:
        # Layers are passed as descriptors, since mount options cannot hold a comma or a colon.
        opened = [os.open(lower, os.O_PATH) for lower in lowers]
        try:
            for folder in (layers, f"{layers}/upper", f"{layers}/work"):
                os.mkdir(folder)
            os.chmod(f"{layers}/upper", os.stat(path).st_mode | 0o700)
            lower = ":".join(f"/proc/self/fd/{each}" for each in opened)
            data = f"lowerdir={lower},upperdir={layers}/upper,workdir={layers}/work,index=off"
            self._mount("overlay", f"root{path}", 0, "overlay", f"{data},{self._options}")
        finally:
            for each in opened:
                os.close(each)

    def _read_only(self, path: str) -> None:
        self._mount(path, f"root{path}", _BIND)
        flags = os.statvfs(path).f_flag & _LOCKED_FLAGS
        self._mount("none", f"root{path}", _REMOUNT | _BIND | _READ_ONLY | flags)

    def _add(self, number: int, kind: str, path: str, is_needed: bool) -> None:
        """Make one mount of the view. ``mounts.Kind`` describes the kinds."""
        if kind in ("real", "real tree"):
            self._mount(path, f"root{path}", _BIND | (_RECURSIVE if kind == "real tree" else 0))
        elif kind == "read-only":
            self._read_only(path)
        else:
            lowers = [f"base{path}"] if os.path.isdir(f"base{path}") else []
            lowers += [] if kind == "copy" else [path]
            try:
                self._overlay(path, lowers, f"{'memory' if kind == 'memory' else 'disk'}/{number}")
            except OSError:  # some file systems, such as FAT, cannot lie under an overlay
                if is_needed:
                    raise
                self._read_only(path)

    def enter(self) -> None:
        plan = self._plan
        self._unshare()
        os.chdir(plan["folder"])
        for name in ("root", "base", "empty", "memory", "disk"):
            os.mkdir(name)
        self._mount("tmpfs", "memory", 0, "tmpfs", f"size={plan['shared_bytes']}")
        # One layer may not lie inside another, as the base does inside the real files. Seen through
        # an overlay of its own, it is another file system.
        self._mount("overlay", "base", 0, "overlay", f"lowerdir=../base:empty,{self._options}")
        for number, (kind, path, is_needed) in enumerate(plan["mounts"]):
            try:
                self._add(number, kind, path, is_needed)
            except FileNotFoundError:  # it has been removed since the plan was made
                if is_needed:
                    raise
        os.chdir("root")
        self._mount(".", "/", _MOVE)
        os.chroot(".")


def _prepare(request: dict[str, Any]) -> None:
    try:  # if memory does run out, the command is what the kernel should end
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
            file.write(b"1000")
    except OSError:
        pass
    # Python ignores the last two. A background job ignores SIGINT, with which a run is stopped.
    for number in (_signal.SIGINT, _signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    if request["view"]:
        _ViewBuilder(request["view"]).enter()
    os.chdir(request["cwd"])


def _serve(channel: int) -> None:
    os.set_inheritable(channel, False)
    with open(channel, "rb", buffering=0, closefd=False) as file:
        request = marshal.load(file)
    try:
        _prepare(request)
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        os.write(channel, marshal.dumps(f"{error.strerror}{place}"))
        return
    os.write(channel, marshal.dumps(time.process_time()))
    if os.read(channel, 1):
        try:
            os.execvpe(request["argv"][0] or " ", request["argv"], request["environ"])
        except OSError as error:
            os.write(channel, marshal.dumps(error.errno))


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
