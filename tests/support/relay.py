import socket
import threading
from contextlib import suppress


class Relay:
    """Passes TCP connections on to a port on loopback, and can cut them or drop what a client sends."""

    def __init__(self, target):
        self.refuse = False
        self.swallow_uploads = False
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._links = []

    def cut(self):
        links, self._links = self._links, []
        _shut(*links)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.cut()
        _shut(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.socket()
                if self.refuse or server.connect_ex(("127.0.0.1", self._target)):
                    client.close()
                    server.close()
                    continue
                self._links += [client, server]
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(
                        target=self._copy, args=(source, sink, source is client), daemon=True
                    ).start()

    def _copy(self, source, sink, is_upload):
        with suppress(OSError):
            while data := source.recv(65536):
                if not (is_upload and self.swallow_uploads):
                    sink.sendall(data)
        _shut(source, sink)


def _shut(*links):
    for link in links:
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
