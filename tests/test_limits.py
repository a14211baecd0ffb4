"""Past each limit in docs/limits.md there is a refusal, and it takes little memory."""

import gzip
import re
import struct
import sys
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet
from support.cards import grey
from support.chat_server import ChatServer, Raw
from support.imagery_service import Reply
from support.panoramax_server import PanoramaxServer

import streetdiff
from streetdiff import InputError, ItemError
from streetdiff.engine.store import Store
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import load_rgb, verify
from streetdiff.panel.tables import Column, read_table
from streetdiff.sources import web
from streetdiff.sources.web import read_photograph
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does"),
    pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning"),
]


@contextmanager
def only_more(megabytes):
    """Inside, an allocation fails once this process has grown by this much."""
    import resource

    used_kb = re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (int(used_kb) * 1024 + megabytes * 10**6, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def png_claiming(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(bytes(100)))


def test_the_cap_is_real():
    with only_more(100), pytest.raises(MemoryError):
        bytearray(10**9)


def test_a_panorama_of_16384_by_8192_is_ordinary(tmp_path):
    east_is_red = Image.fromarray(np.array([[[0, 0, 255], [255, 0, 0]]], np.uint8))
    east_is_red.resize((16384, 8192), Image.Resampling.NEAREST).save(tmp_path / "p.jpg")
    view = streetdiff.view
    with only_more(1400):
        seen = view(tmp_path / "p.jpg", heading_deg=90, source_projection="equirectangular")
    assert seen.pixels.mean(axis=(0, 1)) == pytest.approx([255, 0, 0], abs=3)


@pytest.mark.parametrize("read", [load_rgb, verify, read_metadata])
@pytest.mark.parametrize("size", [(13400, 13300), (60000, 60000), (40000, 10)])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, read, size):
    (path := tmp_path / "huge.png").write_bytes(png_claiming(*size))
    with only_more(100), pytest.raises(ItemError, match=r"huge\.png.*limit of 178 megapixels"):
        read(path)


def sparse_gigabytes(path):
    with path.open("wb") as file:
        file.truncate(3 * 10**9)


def compressed_blanks(path):
    blanks = pa.table({f"c{number}": pa.nulls(10**6) for number in range(101)})
    parquet.write_table(blanks, path)


def one_long_text_in_every_row(path):
    ids = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 100_000])
    parquet.write_table(pa.table({"id": ids}), path, store_schema=False)


@pytest.mark.parametrize(
    ("write", "unit"),
    [
        (one_long_text_in_every_row, "MB"),
        (sparse_gigabytes, "MB"),
        (compressed_blanks, "cells"),
        (lambda path: path.write_text("id" + ",a" * 999 + "\n" * 200_000), "cells"),
        (lambda path: path.write_text("id" + ",a" * 50_000 + "\n1\n"), "columns"),
    ],
)
def test_a_table_past_a_limit_is_refused_before_it_is_parsed(tmp_path, write, unit):
    write(path := tmp_path / "table")
    with only_more(100), pytest.raises(InputError, match=f"{unit}, over the limit"):
        read_table(path, [Column("id")])


@pytest.mark.parametrize("status", [200, 500])
def test_a_models_endless_reply_is_a_failure(status):
    with ChatServer(lambda call: Raw("x" * 5_000_000, status)) as server, Store() as store:
        (outcome,) = score(Vlm(server.settings(), store), [grey(0)])
    assert "over the limit of 4 MB" in outcome.cause
    assert len(server.calls) == 1


def test_a_download_is_measured_after_decompression():
    packer = zlib.compressobj(1, wbits=31)
    gigabyte = b"".join(packer.compress(bytes(10**7)) for _ in range(100)) + packer.flush()
    with PanoramaxServer() as server:
        server.fail("/huge", Reply(gigabyte, headers={"Content-Encoding": "gzip"}))
        server.fail("/wide", Reply(png_claiming(60000, 60000)))
        server.fail("/fine", Reply(gzip.compress(b"ok"), headers={"Content-Encoding": "gzip"}))
        service = web.Service("Test", 100, server.url)
        assert service.get("/fine", lambda reply: reply.content) == b"ok"
        with only_more(600):
            for path, limit in (("/huge", "200 MB"), ("/wide", "178 megapixels")):
                with pytest.raises(ItemError, match=limit):
                    service.get(path, read_photograph)
