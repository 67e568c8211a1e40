"""A web service that scores one row a request, and follows the model's promotions.

    python examples/service.py MODEL [--port 8000]
    curl 127.0.0.1:8000 --data '{"plan": "basic", "signed_up": "2026-03-01", "support_calls": null}'

It listens on loopback and asks for no password. In your own framework, keep `load_model` and `answer`.
"""

import argparse
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from incdt_core import Model, load_model
from incdt_schemas import InputError

MOST_REQUEST_BYTES = 1_000_000


def answer(following: Model, row: dict[str, Any]) -> dict[str, Any]:
    # The whole answer comes from one version, even if another is promoted meanwhile.
    model = following.current()
    probabilities = model.predict_proba_one(row) if model.classes else {}
    return {
        "version": model.version,
        "prediction": model.predict_one(row),
        "probabilities": {str(name): probability for name, probability in probabilities.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--refresh-seconds", type=float, default=60)
    arguments = parser.parse_args()
    model = load_model(arguments.model, refresh_seconds=arguments.refresh_seconds)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                length = int(self.headers["Content-Length"] or 0)
                if not 0 < length <= MOST_REQUEST_BYTES:
                    raise InputError(f"Send one JSON object of at most {MOST_REQUEST_BYTES:,} bytes.")
                self.reply(200, answer(model, json.loads(self.rfile.read(length))))
            except ValueError as error:
                # Both InputError and JSON's own error are ValueErrors.
                self.reply(400, {"error": str(error)})

        def reply(self, status: int, body: dict[str, Any]) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body, default=str).encode())

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", arguments.port), Handler) as server:
        print(f"Listening on port {server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
