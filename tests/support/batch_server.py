"""A ChatServer that also has OpenAI's and Anthropic's Batch APIs, as their references give them.

A batch ends when it is polled while `server.running` is set. The script answers each request in it,
and may return EXPIRED.
"""

import json
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from email import message_from_bytes

from support.chat_server import ChatServer, Raw, by_brightness

EXPIRED = Raw("expired")


@dataclass
class Batch:
    lines: list
    described: dict
    results: dict | None = None


class BatchServer(ChatServer):
    def __init__(self, script=by_brightness, **options):
        super().__init__(script, **options)
        self.files, self.batches, self.paths = {}, {}, []
        self.running = threading.Event()
        self.running.set()
        self.failure = None
        """Why each batch fails as a whole."""
        self.on_create = self.on_upload = lambda response: response
        self.uploads, self.deleted = {}, []
        self.pending_polls = 0
        """How often an upload is still `pending` when it is asked about, as on Azure."""
        self.refusals = {}
        """Responses, by method and the route's last word, that replace the work."""

    def handle_post(self, path, content, headers):
        self.paths.append(path)
        route = path.partition("?")[0]
        if refusal := self.refusals.get(("POST", route.rpartition("/")[2])):
            return refusal
        if route.endswith("/files"):
            head = f"Content-Type: {headers['content-type']}\r\n\r\n".encode()
            purpose, file = message_from_bytes(head + content).get_payload()
            assert (purpose.get_payload(), file.get_filename()[-6:]) == ("batch", ".jsonl")
            self.uploads[name := self._file(file.get_payload())] = file.get_filename()
            return self.on_upload(Raw(self._upload(name)))
        if not route.endswith("/batches"):
            return super().handle_post(path, content, headers)
        body, described = json.loads(content), {"id": f"batch_{len(self.batches)}"}
        if route.endswith("/messages/batches"):
            assert headers.keys() >= {"x-api-key", "anthropic-version"}
            lines = body["requests"]
            described |= {
                "processing_status": "in_progress",
                "created_at": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
                "request_counts": {"processing": len(lines), "succeeded": 0},
            }
        elif self.pending_polls:
            return Raw({"error": {"message": "The input file is in 'pending' state."}}, 400)
        else:
            lines = [*map(json.loads, self.files[body["input_file_id"]].splitlines())]
            assert {line["url"] for line in lines} == {body["endpoint"]}
            described |= body | {"status": "in_progress"}
        assert len({line["custom_id"] for line in lines}) == len(lines)
        self.batches[described["id"]] = Batch(lines, described)
        return self.on_create(Raw(described))

    def handle_get(self, path, headers):
        self.paths.append(path)
        *_, parent, last = path.partition("?")[0].split("/")
        if last == "content":
            return Raw(self.files[parent]) if parent in self.files else Raw({}, 404)
        if last == "files":
            return Raw(
                {"data": [self._upload(name) for name in self.uploads if name in self.files]}
            )
        if parent == "files":
            self.pending_polls = max(0, self.pending_polls - 1)
            return Raw(self._upload(last)) if last in self.files else Raw({}, 404)
        if last == "results":
            return Raw(_jsonl(map(_for_anthropic, self.batches[parent].results.items())))
        if last == "batches":
            return Raw({"data": [one.described for one in reversed(self.batches.values())]})
        batch = self.batches[last]
        if self.running.is_set() and batch.results is None:
            self._run(batch)
        return Raw(batch.described)

    def handle_delete(self, path):
        *_, parent, last = path.partition("?")[0].split("/")
        if refusal := self.refusals.get(("DELETE", parent)):
            return refusal
        self.deleted.append(last)
        if parent == "batches":
            assert self.batches[last].results is not None
            return Raw({"id": last, "type": "message_batch_deleted"})
        return Raw({"deleted": True}) if self.files.pop(last, None) else Raw({}, 404)

    @property
    def held(self):
        """The files, and the batches of Anthropic's kind, that have not been deleted."""
        inline = (name for name, one in self.batches.items() if "created_at" in one.described)
        return [*self.files, *(name for name in inline if name not in self.deleted)]

    def _upload(self, name):
        status = "pending" if self.pending_polls else "processed"
        return {"id": name, "filename": self.uploads[name], "status": status}

    def _run(self, batch):
        if self.failure:
            batch.described |= {"status": "failed", "errors": {"data": [{"message": self.failure}]}}
            return
        batch.results = {
            line["custom_id"]: self.respond(line.get("body") or _as_chat(line["params"]), {})
            for line in reversed(batch.lines)
        }
        if "created_at" in batch.described:
            batch.described["processing_status"] = "ended"
            return
        good = [one for one in batch.results.items() if one[1].status == 200 and one[1] != EXPIRED]
        bad = [one for one in batch.results.items() if one not in good]
        batch.described |= {
            "status": "expired" if EXPIRED in batch.results.values() else "completed",
            "output_file_id": self._file(_jsonl(map(_for_openai, good))) if good else None,
            "error_file_id": self._file(_jsonl(map(_for_openai, bad))) if bad else None,
        }

    def _file(self, text):
        self.files[name := f"file-{len(self.paths)}-{len(self.files)}-{len(self.deleted)}"] = text
        return name


def _jsonl(lines):
    return "".join(f"{json.dumps(line)}\n" for line in lines)


def _for_openai(result):
    key, raw = result
    if raw == EXPIRED:
        return {"custom_id": key, "response": None, "error": {"code": "batch_expired"}}
    return {"custom_id": key, "response": {"status_code": raw.status, "body": raw.body}}


def _for_anthropic(result):
    key, raw = result
    if raw == EXPIRED:
        return {"custom_id": key, "result": {"type": "expired"}}
    if raw.status != 200:
        kind = "invalid_request_error" if raw.status == 400 else "api_error"
        error = {"type": "error", "error": raw.body["error"] | {"type": kind}}
        return {"custom_id": key, "result": {"type": "errored", "error": error}}
    text = raw.body["choices"][0]["message"]["content"]
    message = {
        "model": raw.body["model"],
        "content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 900, "output_tokens": 300},
    }
    return {"custom_id": key, "result": {"type": "succeeded", "message": message}}


def _as_chat(params):
    assert params.keys() <= {"model", "max_tokens", "messages", "temperature", "output_config"}
    content = [
        {"image_url": {"url": f",{part['source']['data']}"}} if part["type"] == "image" else part
        for part in params["messages"][0]["content"]
    ]
    form = {"json_schema": params["output_config"]["format"]}
    return {"messages": [{"content": content}], "response_format": form}
