"""An HTTP server in threads of the test."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server:
    """A context manager. A subclass defines answer(request, body) -> (code, text[, headers])."""

    host = "127.0.0.1"
    # An ssl.SSLContext, for https.
    tls = None

    def __enter__(self):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if (answer := owner.answer(self, body)) is None:
                    return
                code, text, *headers = answer
                self.send_response(code)
                for name, value in dict(*headers).items():
                    self.send_header(name, value)
                content = text if isinstance(text, bytes) else text.encode()
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_DELETE = serve

            def log_message(self, *_):
                pass

        self._closing = threading.Event()
        self._server = ThreadingHTTPServer((self.host, 0), Handler)
        if self.tls:
            self._server.socket = self.tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if self.tls else ''}://{self.host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def hang(self):
        """For answer() to return: says nothing for as long as the server lives."""
        self._closing.wait()
