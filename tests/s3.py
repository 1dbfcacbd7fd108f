"""As much of S3 as cineloop uses, in a thread on loopback, with faults on request."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import pytest
from s3fs import S3FileSystem


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url, objects = urlsplit(self.path), self.server.objects
        key = unquote(url.path).removeprefix("/lab").lstrip("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault := self.server.fault(self.command, key):
            return self.refuse(*fault)
        if self.command == "PUT":
            if self.headers.get("If-None-Match") and key in objects:
                return self.refuse(412, "PreconditionFailed")
            objects[key] = body
            return self.send(200)
        if self.command == "DELETE":
            objects.pop(key, None)
            return self.send(204)
        if not key:
            return self.send(200, self.listing(dict(parse_qsl(url.query))))
        if key not in objects:
            return self.refuse(404, "NoSuchKey")
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        return self.send(200, objects[key][int(first) : int(last) + 1 if last else None])

    do_GET = do_HEAD = do_PUT = do_DELETE = answer

    def listing(self, query):
        prefix, entries = query.get("prefix", ""), {}
        for key, body in sorted(self.server.objects.copy().items()):
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            if key.startswith(prefix) and slash and query.get("delimiter"):
                entries[f"<CommonPrefixes><Prefix>{escape(prefix + folder)}/</Prefix></CommonPrefixes>"] = None
            elif key.startswith(prefix):
                about = f"<Size>{len(body)}</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
                entries[f"<Contents><Key>{escape(key)}</Key>{about}</Contents>"] = None
        shown = list(entries)[: int(query.get("max-keys", len(entries)))]
        return f"<ListBucketResult><KeyCount>{len(shown)}</KeyCount>{''.join(shown)}</ListBucketResult>".encode()

    def refuse(self, status, code):
        self.send(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def send(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.md5(body).hexdigest()}"')
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


@contextmanager
def serving_s3():
    """The bucket `lab`. `objects` holds its bytes by key, and `fault(method, key)` may give a status and a code."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        server.objects, server.fault = {}, lambda method, key: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "test")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        try:
            yield server
        finally:
            server.shutdown()
            S3FileSystem.clear_instance_cache()
