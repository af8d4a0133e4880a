import gzip
import struct
import subprocess
import sys
import zlib

MEMORY_LIMITED_SCRIPT = """
import resource, sys, psutil
import orchestrator.cli.commands.sweep
from orchestrator.cli.main import main
limit = psutil.Process().memory_info().vms + (600 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for file in sys.argv[1:]:
    assert main(["sweep", file, "--plan"]) == 2
"""
EXPERIMENT = "experiments: {e: {dataset: d, backbone: conv4, learner: protonet, shots: 1}}\n"


def build_oversized_png():
    def build_chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n" + build_chunk(header) + build_chunk(b"IDAT" + zlib.compress(bytes(99)))
    )


def test_sweep_rejects_oversized_input_within_a_memory_limit(tmp_path):
    (tmp_path / "images/a").mkdir(parents=True)
    (tmp_path / "images/a/oversized.png").write_bytes(build_oversized_png())
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(b"image,label\n" + b"a,b\n" * 3_000_000))
    aliases = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 10}]\n" for n in range(10))
    sweeps_by_message = {
        "the limit is 150 million": "datasets: {d: {kind: folders, root: images}}\n" + EXPERIMENT,
        "2,000,000 rows": "datasets: {d: {kind: csv, labels: rows.csv.gz}}\n" + EXPERIMENT,
        "exceeds the limit of 256 kB": "# padding\n" * 30_000,
        "more than 200,000 values": "k0: &k0 [0]\n" + aliases,
    }
    for index, content in enumerate(sweeps_by_message.values()):
        (tmp_path / str(index)).write_text(content)
    command = [
        sys.executable,
        "-c",
        MEMORY_LIMITED_SCRIPT,
        *map(str, range(len(sweeps_by_message))),
    ]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    assert all(message in process.stderr for message in sweeps_by_message)
