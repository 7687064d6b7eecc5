"""Runs checks.py on a real Linux kernel with 2 sockets, 4 cores each, SMT and 2 NUMA nodes.

qemu emulates the CPUs, so this shows where threads and pages go, and says nothing of speed. The
guest has no network, and sees this machine's files read-only. On x86-64 Debian:

    apt-get install qemu-system-x86 busybox-static
    python experiments/guest
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

CHECKS = Path(__file__).resolve().with_name("checks.py")
NODES = ("0-7", "8-15")
NODE_MEGABYTES = 2048
PASSED = "All checks passed."

INIT = """#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=524288 outside /outside
for each in proc:proc sysfs:sys devtmpfs:dev cgroup2:sys/fs/cgroup tmpfs:run; do
    /busybox mount -t ${{each%:*}} none /outside/${{each#*:}}
done
/busybox mkdir /outside/dev/shm
/busybox mount -t tmpfs none /outside/dev/shm
/busybox chroot /outside /usr/bin/env -C /run HOME=/run TMPDIR=/run PATH=/usr/bin:/bin \\
    LANG=C.UTF-8 TERM=dumb PYTHONDONTWRITEBYTECODE=1 {python} {checks} && echo {passed}
/busybox reboot -f
"""


def unpack_kernel(folder: Path) -> Path:
    """Debian's own, which is downloaded and not installed."""
    depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
    package = re.findall(r"linux-image-\d\S+", depends)[0]
    subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
    subprocess.run(["dpkg-deb", "-x", next(folder.glob("*.deb")), folder / "kernel"], check=True)
    return folder / "kernel"


def with_dependencies(kernel: Path, name: str) -> Iterator[Path]:
    """A module after those that it needs. One that is built in has no file."""
    for module in kernel.rglob(f"{name}.ko"):
        needed = re.findall(rb"depends=([\w,-]*)", module.read_bytes())[0].decode()
        for each in filter(None, needed.split(",")):
            yield from with_dependencies(kernel, each)
        yield module


def ram_disk(folder: Path, kernel: Path) -> Path:
    tree = folder / "tree"
    (tree / "outside").mkdir(parents=True)
    (tree / "modules").mkdir()
    wanted = ("virtio_pci", "9pnet_virtio", "9p")
    modules = dict.fromkeys(each for name in wanted for each in with_dependencies(kernel, name))
    for number, module in enumerate(modules):
        shutil.copy(module, tree / "modules" / f"{number:02}-{module.name}")
    shutil.copy(shutil.which("busybox") or sys.exit("install busybox-static"), tree / "busybox")
    words = {"python": sys.executable, "checks": str(CHECKS), "passed": PASSED}
    (tree / "init").write_text(INIT.format(**{k: shlex.quote(v) for k, v in words.items()}))
    (tree / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(tree)) for path in sorted(tree.rglob("*")))
    packing = ["busybox", "cpio", "-o", "-H", "newc"]
    disk = folder / "disk.cpio"
    disk.write_bytes(subprocess.check_output(packing, cwd=tree, input=names.encode()))
    return disk


def qemu(kernel: Path, disk: Path) -> list[str]:
    options = [
        ("cpu", "Nehalem"),
        ("smp", "sockets=2,cores=4,threads=2"),
        ("m", str(NODE_MEGABYTES * len(NODES))),
        ("accel", "tcg"),
        ("nic", "none"),
        ("display", "none"),
        ("serial", "stdio"),
        ("kernel", str(next(kernel.glob("boot/vmlinuz*")))),
        ("initrd", str(disk)),
        ("append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off"),
        (
            "virtfs",
            "local,path=/,mount_tag=outside,security_model=none,readonly=on,multidevs=remap",
        ),
    ]
    for node, cpus in enumerate(NODES):
        options.append(("object", f"memory-backend-ram,id=ram{node},size={NODE_MEGABYTES}M"))
        options.append(("numa", f"node,memdev=ram{node},cpus={cpus}"))
    words = (word for name, value in options for word in (f"-{name}", value))
    return ["qemu-system-x86_64", "-no-reboot", *words]


with tempfile.TemporaryDirectory() as scratch:
    unpacked = unpack_kernel(Path(scratch))
    command = qemu(unpacked, ram_disk(Path(scratch), unpacked))
    lines = []
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as guest:
        for line in guest.stdout or ():
            lines.append(line.decode(errors="replace").rstrip())
            print(lines[-1], flush=True)
sys.exit(PASSED not in lines)
