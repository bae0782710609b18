"""Machines made of Linux namespaces, on a bridge with no route out. Needs root.

Each has its own address, name, processes, home and temporary folder, and runs sshd.
"""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

UNSHARE = ["unshare", "--net", "--pid", "--mount", "--uts", "--ipc"]
UNSHARE += ["--fork", "--kill-child", "--mount-proc"]
ADDRESSES = {
    "laptop": "10.77.0.1",
    "head": "10.77.0.10",
    "east": "10.77.0.11",
    "west": "10.77.0.12",
}
HOME = Path("/run/home")
"""The same path on every machine, and another folder on each."""
TEMP = Path("/run/t")

FURNISH = f"""
set -e
hostname "$1"
ip link set lo up
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir -p {HOME} {TEMP} /run/sshd "$2/$1/home" "$2/$1/tmp"
mount --bind "$2/$1/home" {HOME}
mount --bind "$2/$1/tmp" {TEMP}
mount --bind "$2/passwd" /etc/passwd
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/nsswitch.conf" /etc/nsswitch.conf
"""
BOOT = f"""{FURNISH}
echo ready
read -r
ip address add "$3/24" dev eth0
ip link set eth0 up
/usr/sbin/sshd -f "$2/$1/sshd_config" -E "$2/$1/sshd.log"
echo ready
sleep infinity & wait
"""


def run(*command):
    subprocess.run(list(map(str, command)), check=True)


def become_laptop(scratch):
    """Turns this process's fresh namespaces into the machine that the others hang on."""
    accounts = Path("/etc/passwd").read_text().splitlines()
    others = [line for line in accounts if not line.startswith("root:")]
    (scratch / "passwd").write_text("\n".join([f"root:x:0:0::{HOME}:/bin/bash", *others, ""]))
    names = {"localhost": "127.0.0.1"} | ADDRESSES
    (scratch / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))
    (scratch / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    for key in ("host_key", "login_key"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", scratch / key)
    run("bash", "-c", FURNISH, "-", "laptop", scratch)
    # Without an address of its own, a bridge changes it whenever a host leaves.
    run("ip", "link", "add", "bridge0", "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", f"{ADDRESSES['laptop']}/24", "dev", "bridge0")
    run("ip", "link", "set", "bridge0", "up")


@dataclass
class Host:
    name: str
    scratch: Path
    resources: dict[str, int]

    def boot(self):
        (self.scratch / self.name).mkdir()
        resources = json.dumps(json.dumps(self.resources))[1:-1]
        (self.scratch / self.name / "sshd_config").write_text(
            f"HostKey {self.scratch}/host_key\n"
            f"AuthorizedKeysFile {self.scratch}/login_key.pub\n"
            "PasswordAuthentication no\nStrictModes no\nUseDNS no\nPidFile none\n"
            f"SetEnv HOME={HOME} TMPDIR={TEMP} RAY_TMPDIR={TEMP}"
            f' "RAY_OVERRIDE_RESOURCES={resources}"'
            " RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=200000000\n"
        )
        self._process = subprocess.Popen(
            [*UNSHARE, "bash", "-c", BOOT, "-", self.name, self.scratch, ADDRESSES[self.name]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._process.stdout.readline() == "ready\n"
        cable = ["type", "veth", "peer", "name", "eth0", "netns", self._process.pid]
        run("ip", "link", "add", self.name + "0", *cable)
        self.plug_in()
        print(file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "ready\n"
        return self

    @property
    def pid(self):
        return self._process.pid

    def plug_in(self):
        run("ip", "link", "set", self.name + "0", "master", "bridge0", "up")

    def cut_off(self):
        """Its processes run on, and its packets vanish."""
        run("ip", "link", "set", self.name + "0", "nomaster")

    def kill(self):
        self._process.kill()
        self._process.wait()
