"""A corpus through a codec and back, on two workers: codec_programs.py PEER CODEC IN OUT.

The peers do not take out the codec's delay, which favours them.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

FFMPEG = "ffmpeg -nostdin -v error"
# Starting ffmpeg for each file, as is usual, makes it several times as slow.
BATCH = 50
# How to write each codec, and how to read it. Debian builds neither with AMR-WB or G.729 encoders.
SOX = {
    "ulaw": ("-t ul -r 8000", "-t ul -r 8000 -c 1"),
    "alaw": ("-t al -r 8000", "-t al -r 8000 -c 1"),
    "gsm": ("-t gsm -r 8000", "-t gsm"),
    "amr-nb": ("-t amr-nb -r 8000 -C 7", "-t amr-nb"),
}
FFMPEG_FORMS = {
    "ulaw": ("-ar 8000 -f mulaw", "-f mulaw -ar 8000"),
    "alaw": ("-ar 8000 -f alaw", "-f alaw -ar 8000"),
    "gsm": ("-ar 8000 -c:a libgsm -f gsm", "-f gsm"),
    "g726": ("-ar 8000 -b:a 32k -f g726", "-f g726 -code_size 4"),
    "g722": ("-f g722", "-f g722"),
    "g723.1": ("-ar 8000 -b:a 6300 -f g723_1", "-f g723_1"),
    "opus": ("-c:a libopus -b:a 16k -application voip -f ogg", "-f ogg"),
    "mp3": ("-b:a 32k -compression_level 7 -f mp3", "-f mp3"),
    "aac": ("-b:a 32k -f adts", "-f aac"),
}
PEERS = {"sox": SOX, "ffmpeg": FFMPEG_FORMS}


def shell_lines(peer: str, codec: str, pairs: list[tuple[Path, Path]], scratch: str) -> list[str]:
    write, read = PEERS[peer][codec]
    if peer == "sox":
        back = "-r 16000 -e signed -b 16"
        return [f"sox -V1 -D {a} {write} - | sox -V1 -D {read} - {back} {b}" for a, b in pairs]
    lines = []
    for first in range(0, len(pairs), BATCH):
        batch = [
            (n, a, f"{scratch}/{first + n}", b) for n, (a, b) in enumerate(pairs[first:][:BATCH])
        ]
        words = [FFMPEG, *(f"-probesize 64 -i {source}" for _, source, _, _ in batch)]
        words += [f"-map {n} {write} {coded}" for n, _, coded, _ in batch]
        words += ["&&", FFMPEG, *(f"{read} -i {coded}" for _, _, coded, _ in batch)]
        words += [f"-map {n} -ar 16000 {target}" for n, _, _, target in batch]
        lines.append(" ".join(words))
    return lines


def main(peer: str, codec: str, root: Path, out: Path) -> None:
    pairs = [(path, out / path.relative_to(root)) for path in sorted(root.rglob("*.wav"))]
    for folder in {target.parent for _, target in pairs}:
        folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        lines = "\0".join(shell_lines(peer, codec, pairs, scratch))
        subprocess.run(["xargs", "-0", "-P2", "-n1", "sh", "-c"], input=lines.encode(), check=True)
    if empty := [target for _, target in pairs if target.stat().st_size < 1000]:
        raise SystemExit(f"{empty[0]} is empty")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
