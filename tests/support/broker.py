import getpass
import shutil
import subprocess

from tests.support.waiting import free_port, is_listening, wait_until


class Mosquitto:
    """A broker on its default limits. `settings` are further lines of its configuration file."""

    def __init__(self, folder, *settings, anonymous=True):
        self.port = free_port()
        self.log = folder / f"mosquitto-{self.port}.log"
        self._config = folder / f"mosquitto-{self.port}.conf"
        lines = [
            f"user {getpass.getuser()}",
            "set_tcp_nodelay true",
            f"allow_anonymous {str(anonymous).lower()}",
            f"persistence_location {folder}/",
            f"listener {self.port} 127.0.0.1",
            *settings,
        ]
        self._config.write_text("\n".join(lines) + "\n")
        self.process = None

    def start(self):
        program = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin:/usr/local/sbin")
        assert program, "Mosquitto is not installed. scripts/test installs it."
        with self.log.open("a") as log:
            self.process = subprocess.Popen([program, "-c", self._config], stdout=log, stderr=log)
        wait_until(lambda: is_listening(self.port), 15, self.log.read_text)
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(15)
            self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()
