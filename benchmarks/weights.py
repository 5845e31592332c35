"""Weight files: listing and converting TensorFlow checkpoints, beside TensorFlow and `cp`.

Every figure is a whole process, with its input in the page cache and its output removed beforehand. TensorFlow 1.15
makes the checkpoints, of random float32 values:

- large: 1 GiB in 100 tensors, the largest 256 MiB.
- many: 50,000 tensors of 64 values.
- a tenth of each, with the same mix, to show how time and memory grow at ten times the size.

The peer lists with `tf.train.list_variables`, and converts with `load_checkpoint` and safetensors' `save_file`. regraft
checks every CRC-32C as it converts, as TensorFlow does; `cp` checks nothing. regraft's figures are the median of three
runs, and TensorFlow's conversions are run once. `regraft diff` then holds regraft's output against the peer's.
"""

from benchmarks import measure
from tools import oracles

FOLDER = measure.SCRATCH / "weights"
PEER = measure.HERE / "peer_weights.py"
MEBIBYTE = 1 << 18  # in float32 values
LARGE = [(1, 256 * MEBIBYTE), (2, 128 * MEBIBYTE), (31, 16 * MEBIBYTE), (64, MEBIBYTE // 4), (2, 64)]
INPUTS = {
    "large": LARGE,
    "large-tenth": [(count, size // 10) for count, size in LARGE],
    "many": [(50_000, 64)],
    "many-tenth": [(5_000, 64)],
}


def checkpoint(name):
    prefix = FOLDER / name
    if not prefix.with_suffix(".index").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        oracles.run("tf1", PEER, "make", prefix, *(f"{count}x{size}" for count, size in INPUTS[name]))
    return prefix


def peer_writing(command, output, repeats):
    return measure.process([*command, output], repeats, before=lambda: output.unlink(missing_ok=True))


def converted(name, suffix):
    output = FOLDER / f"out.{suffix}"
    cost = measure.convert(checkpoint(name), output=output)
    output.unlink()
    return cost


def beside_tensorflow(name):
    ours, theirs = FOLDER / "regraft.safetensors", FOLDER / "peer.safetensors"
    cost = measure.convert(checkpoint(name), output=ours)
    peer = peer_writing([oracles.python("modern"), PEER, "convert", checkpoint(name)], theirs, repeats=1)
    measure.regraft("diff", ours, theirs, repeats=1)  # it raises if they differ
    ours.unlink()
    theirs.unlink()
    return cost, peer


def main():
    large = checkpoint("large")
    listed = measure.regraft("inspect", large)
    listed_peer = measure.process([oracles.python("tf1"), PEER, "list", large])
    copy = peer_writing(["cp", f"{large}.data-00000-of-00001"], FOLDER / "copy", repeats=3)
    (FOLDER / "copy").unlink()
    big, big_peer = beside_tensorflow("large")
    many, many_peer = beside_tensorflow("many")
    rows = [
        ["list a 1 GiB checkpoint", listed, f"TensorFlow 1.15: {listed_peer}", listed.beside(listed_peer)],
        ["1 GiB to safetensors", big, f"TensorFlow 2: {big_peer}", big.beside(big_peer)],
        ["1 GiB to safetensors", big, f"cp: {copy}", f"{big.seconds / copy.seconds:.1f}x the time"],
        ["50,000 small tensors to safetensors", many, f"TensorFlow 2: {many_peer}", many.beside(many_peer)],
    ]
    measure.table(["job", "regraft", "peer", "ratio"], rows)
    print()
    growth = [
        ["1 GiB to .safetensors", converted("large-tenth", "safetensors"), big],
        ["50,000 tensors to .safetensors", converted("many-tenth", "safetensors"), many],
        ["1 GiB to .pt", converted("large-tenth", "pt"), converted("large", "pt")],
    ]
    measure.table(["job", "a tenth of the size", "full size"], growth)


if __name__ == "__main__":
    main()
