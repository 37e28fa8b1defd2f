"""Small stand-ins for the published sets, and a server on loopback that can be told to fail."""

import hashlib
import io
import threading
import zipfile
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers import photo
from PIL import Image


def _bmp(height, width, number):
    file = io.BytesIO()
    Image.fromarray(photo(height, width, number)).save(file, "BMP")
    return file.getvalue()


def _zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


FILES = {
    "Set5/a.bmp": _bmp(60, 66, 0),
    "Set5/b.bmp": _bmp(200, 240, 1),  # It arrives in several pieces.
    "Set5/c.bmp": _bmp(48, 54, 2),
    "T91/t2.bmp": _bmp(70, 70, 3),
    "T91/t10.bmp": _bmp(64, 80, 4),
    "DIV2K-valid/DIV2K_valid_HR.zip": _zipped(
        {f"DIV2K_valid_HR/080{n}.bmp": _bmp(60, 60, n) for n in (1, 2)}
    ),
}


def file_list(address):
    rows = ["set,file,bytes,sha256,url"]
    for path, content in FILES.items():
        sha256 = hashlib.sha256(content).hexdigest()
        rows.append(f"{path.replace('/', ',')},{len(content)},{sha256},{address}/public/{path}")
    return "\n".join(rows)


def put_by_hand(folder, name):
    (folder / name).mkdir(parents=True)
    for path, content in FILES.items():
        if path.startswith(f"{name}/"):
            (folder / path).write_bytes(content)


class _Handler(BaseHTTPRequestHandler):
    """Serves ``/ANY/<set>/<file>``. Each request uses up one of that file's ``faults``."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.asked.append(self.path)
        self.server.starts.append(start)
        self.server.clients.add(self.client_address)
        path = self.path.split("/", 2)[2]
        content, faults = self.server.files.get(path), self.server.faults[path]
        fault = faults.pop(0) if faults else None
        if content is None or isinstance(fault, int):
            self.send_error(fault or 404)
        elif isinstance(fault, tuple):
            self._answer(fault[0], {"Retry-After": fault[1], "Content-Length": 0}, b"")
        else:
            content = {"wrong": content[::-1], "long": content + b"more"}.get(fault, content)
            start = 0 if fault == "no ranges, cut" else start
            span = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
            status, headers = (206, span) if start else (200, {})
            headers |= {} if fault == "no length, cut" else {"Content-Length": len(content) - start}
            self._answer(status, headers, content[start:], cut="cut" in (fault or ""))

    def _answer(self, status, headers, content, cut=False):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if cut else content)
        self.close_connection = cut

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.asked, server.faults = dict(FILES), [], defaultdict(list)
        server.starts, server.clients = [], set()
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *request: None  # A client may hang up.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
