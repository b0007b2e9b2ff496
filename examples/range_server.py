"""A stand-in for an object store: serves a folder on 127.0.0.1, by range and with a delay.

python examples/range_server.py FOLDER [MILLISECONDS [MEGABYTES_A_SECOND]]
"""

import contextlib
import functools
import http.server
import os
import re
import sys
import threading
import time


class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        time.sleep(self.server.delay)
        path = self.translate_path(self.path)
        if not os.path.isfile(path):
            return super().do_GET()
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            start, stop = 0, status.st_size
            if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                start, stop = int(wanted[1]), min(stop, int(wanted[2]) + 1)
            if wanted and start >= stop:
                return self.send_error(416)
            self.send_response(206 if wanted else 200)
            if wanted:
                self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{status.st_size}")
            self.send_header("Content-Length", stop - start)
            self.send_header("ETag", self.etag(status))
            self.send_header("Last-Modified", self.date_time_string(status.st_mtime))
            self.end_headers()
            self.send_body(file, start, stop - start)

    def etag(self, status):
        return f'"{status.st_mtime_ns}"'

    def send_body(self, file, start, size):
        self.server.sent.append(size)
        with self.server.link:
            time.sleep(size / self.server.bytes_a_second)
        if size:
            self.connection.sendfile(file, start, size)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256
    link, bytes_a_second = threading.Lock(), float("inf")

    def handle_error(self, *_):
        pass  # Clients hang up.


@contextlib.contextmanager
def serving(folder, delay=0.03, handler=Handler):
    with Server(("127.0.0.1", 0), functools.partial(handler, directory=folder)) as server:
        server.delay, server.sent = delay, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


if __name__ == "__main__":
    with serving(sys.argv[1], float(sys.argv[2]) / 1000 if sys.argv[2:] else 0.03) as running:
        running.bytes_a_second = float(sys.argv[3]) * 1e6 if sys.argv[3:] else float("inf")
        print(running.url, flush=True)
        for _ in sys.stdin:  # Each line asks how many bytes have been sent.
            print(sum(running.sent), flush=True)
