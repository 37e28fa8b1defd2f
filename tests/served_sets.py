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

    def do_GET(self):
        self.server.asked.append(self.path)
        path = self.path.split("/", 2)[2]
        content, faults = self.server.files.get(path), self.server.faults[path]
        fault = faults.pop(0) if faults else None
        if content is None or isinstance(fault, int):
            self.send_error(fault or 404)
            return
        content = {"wrong": content[::-1], "long": content + b"more"}.get(fault, content)
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.asked, server.faults = dict(FILES), [], defaultdict(list)
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *request: None  # A client may hang up.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
