"""Plays the kubelet for one admitted pod, with this machine's files in place of the images.

Each container gets its own PID and mount namespaces, and its user, command, variables and mounts from the pod.
The network is this machine's, so the pod must listen on loopback.
"""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

from tests.deploy.tools import named, tool
from tests.support.waiting import wait_for


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda match: variables.get(match[1], match[0]), text)


class Container:
    def __init__(self, script, log):
        self.log = log
        isolate = [tool("unshare"), "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*isolate, "sh", "-ec", script], stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd="/"
            )

    def wait_for_log(self, text):
        def logged():
            ended = self.process.poll() is not None
            found = text in self.log.read_text()
            if ended and not found:
                raise RuntimeError(f"the container ended: {self.log.read_text()}")
            return found

        wait_for(logged, what=text)

    def terminate(self):
        """Send SIGTERM to the container's pid 1."""
        pid = self.process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGTERM)

    def wait(self, timeout=90):
        return self.process.wait(timeout)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Kubelet:
    def __init__(self, pod, folder, images, secrets):
        """`images` maps an image's name to its ENV, and `secrets` a Secret's name to its files."""
        self.name, self.spec = pod["metadata"]["name"], pod["spec"]
        self.folder, self.images, self.containers = folder, images, []
        self.group = self.spec["securityContext"].get("fsGroup")
        self.volumes = {volume["name"]: self.prepare(volume, secrets) for volume in self.spec["volumes"]}

    def prepare(self, volume, secrets):
        path = self.folder / volume["name"]
        self.make_directory(path, 0o777 if "emptyDir" in volume else 0o755)
        if secret := volume.get("secret"):
            assert secret["secretName"] in secrets or secret.get("optional"), "the pod would never start"
            for key, text in secrets.get(secret["secretName"], {}).items():
                (path / key).write_text(text)
                (path / key).chmod(secret["defaultMode"])
        return path

    def make_directory(self, path, mode):
        """Root owns a volume. With an fsGroup, that group may write to it."""
        path.mkdir(parents=True, exist_ok=True)
        os.chown(path, 0, self.group or 0)
        path.chmod(mode | 0o2770 if self.group else mode)

    def variables(self, container):
        values = {}
        for entry in container.get("env", []):
            if "valueFrom" in entry:
                values[entry["name"]] = {"metadata.name": self.name}[entry["valueFrom"]["fieldRef"]["fieldPath"]]
            else:
                values[entry["name"]] = expand(entry.get("value", ""), values)
        return values

    def mounts(self, container, variables):
        yield ["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run"]
        for mount in container.get("volumeMounts", []):
            assert mount["mountPath"].startswith("/run/"), "only /run is private to the container"
            source = self.volumes[mount["name"]]
            if "subPathExpr" in mount:
                source /= expand(mount["subPathExpr"], variables)
                self.make_directory(source, 0o755)
            yield ["mkdir", "-p", mount["mountPath"]]
            yield ["mount", "--bind", "-o", "ro" if mount.get("readOnly") else "rw", source, mount["mountPath"]]
        if container["securityContext"].get("readOnlyRootFilesystem"):
            for path in sorted({"/", "/run"} | set(filter(os.path.ismount, ["/tmp"]))):
                yield ["mount", "-o", "remount,bind,ro", path]

    def start(self, name):
        container = named(name, self.spec["initContainers"] + self.spec["containers"])
        security = self.spec["securityContext"] | container["securityContext"]
        variables = self.variables(container)
        user = [
            f"--reuid={security['runAsUser']}",
            f"--regid={security.get('runAsGroup', 0)}",
            f"--groups={self.group}" if self.group else "--clear-groups",
            "--no-new-privs",
            "--bounding-set=-all",
            # A change of user clears the signal by which unshare's death ends the container.
            "--pdeathsig=keep",
        ]
        environment = [f"{key}={value}" for key, value in (self.images[container["image"]] | variables).items()]
        command = [expand(word, variables) for word in container["command"] + container.get("args", [])]
        steps = [
            *self.mounts(container, variables),
            ["exec", tool("setpriv"), *user, "env", "-i", *environment, *command],
        ]
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        self.containers.append(Container(script, self.folder / f"{name}.log"))
        return self.containers[-1]

    def close(self):
        for container in self.containers:
            container.kill()
            print(f"--- {container.log.stem}\n{container.log.read_text()}")
