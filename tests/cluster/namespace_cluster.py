"""Simulates nodes with Linux namespaces. Each runs sshd, on a bridge without an external route."""

import os
import subprocess
import time

from tests.builders import REPOSITORY

HEAD = "10.77.0.2"
FIRST_WORKER = "10.77.0.3"
SECOND_WORKER = "10.77.0.4"

BOOT_SCRIPT = r"""
set -e
until ip link show "$PORT" >/dev/null 2>&1; do sleep 0.05; done
ip link set lo up; ip address add "$ADDRESS/24" dev "$PORT"; ip link set "$PORT" up
hostname "$NAME"
mount --rbind "$DISK" /mnt
mount --bind "$CHECKOUT" /mnt/checkout
for private in /tmp /run /dev/shm; do mount -t tmpfs tmpfs $private; done
mkdir -p /run/sshd "$CHECKOUT"
mount --bind /mnt/checkout "$CHECKOUT"
# The checkout's environment replaces the one that the head would download.
mount --bind -o ro "$CHECKOUT/.venv" /mnt/home/shotsweep/.venv
mount --bind /mnt/passwd /etc/passwd
mount --bind /mnt/hosts /etc/hosts
/usr/sbin/sshd -D -e -f /mnt/sshd_config &
wait
"""
SSHD_CONFIG = """
HostKey /mnt/key
AuthorizedKeysFile /mnt/key.pub
UsePAM no
UseDNS no
StrictModes no
SetEnv PYTHONPATH=/mnt/site RAY_health_check_period_ms=1000 RAY_health_check_failure_threshold=3
"""
# Ray derives its address from the route to a public address. Use the route to the head instead.
SITECUSTOMIZE = f"""
import importlib.machinery, sys

class Finder:
    def find_spec(self, name, path, target=None):
        if name != "ray._private.services":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_redirect(module):
            execute(module)
            find = module.node_ip_address_from_perspective
            module.node_ip_address_from_perspective = lambda address=None: find("{HEAD}:6379")

        spec.loader.exec_module = execute_and_redirect
        return spec

sys.meta_path.insert(0, Finder())
"""


def run_shell(command):
    subprocess.run(command, shell=True, check=True)


class NamespaceCluster:
    def __init__(self, directory):
        routes = subprocess.check_output(["ip", "route"], text=True)
        assert not routes, "run this through `make cluster-test`, in an isolated network namespace"
        self.directory = directory
        self.key = directory / "key"
        self.machines = {}
        run_shell("ip link set lo up; ip link add br0 type bridge")
        run_shell("ip address add 10.77.0.1/24 dev br0; ip link set br0 up")
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.key], check=True)

    def get_home(self, address):
        home = self.directory / address / "home"
        (home / "shotsweep/.venv").mkdir(parents=True, exist_ok=True)
        return home

    def power_on(self, address):
        disk = self.get_home(address).parent
        number = address.rpartition(".")[2]
        files = {
            "key": self.key.read_text(),
            "key.pub": self.key.with_suffix(".pub").read_text(),
            "passwd": "root:*:0:0::/mnt/home:/bin/bash\nsshd:*:99:65534::/run/sshd:/bin/false\n",
            "hosts": f"127.0.0.1 localhost\n{address} node{number}\n",
            "sshd_config": SSHD_CONFIG,
            "site/sitecustomize.py": SITECUSTOMIZE,
            "checkout/.keep": "",
        }
        for name, text in files.items():
            (disk / name).parent.mkdir(exist_ok=True)
            (disk / name).write_text(text)
        (disk / "key").chmod(0o600)
        environment = {"ADDRESS": address, "PORT": f"in{number}", "NAME": f"node{number}"}
        environment |= {"DISK": str(disk), "CHECKOUT": str(REPOSITORY), "PATH": os.environ["PATH"]}
        command = ["unshare", "-npmuif", "--mount-proc", "--kill-child", "bash", "-c", BOOT_SCRIPT]
        machine = subprocess.Popen(command, env=environment, cwd="/")
        self.machines[address] = machine
        while os.readlink(f"/proc/{machine.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            time.sleep(0.01)
        run_shell(f"ip link add out{number} type veth peer name in{number} netns {machine.pid}")
        run_shell(f"ip link set out{number} master br0 up")

    def power_off(self, address):
        # Disconnect first, so that its peers receive no TCP reset.
        run_shell(f"ip link set out{address.rpartition('.')[2]} down")
        machine = self.machines.pop(address)
        machine.kill()
        machine.wait()

    def start_ssh_command(self, command):
        """Start a command on the head node, in a pseudo-terminal."""
        options = ["-F/dev/null", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
        return subprocess.Popen(
            [
                "ssh",
                "-qtt",
                *options,
                "-i",
                self.key,
                f"root@{HEAD}",
                f". ~/.bashrc; cd ~/shotsweep; {command}",
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
