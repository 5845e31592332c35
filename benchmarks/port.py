"""`port`, beside `verify` of the finished port. The models have random weights, and `peer_port.py` builds them.

ResNet-50 goes from torchvision to transformers, on one image of 224. distilgpt2 goes from transformers to a small GPT
with `nn.Linear`, on 2 rows of 32 tokens. A time is the CPU time of the call alone, and memory is the peak of the whole
process. Each is of one run.

The aims: at most 5 times the time of `verify` and twice its memory, and 10 times the time for 10 times the blocks.
"""

from benchmarks import measure
from tools import oracles

FOLDER = measure.SCRATCH / "port"
PEER = measure.HERE / "peer_port.py"


def cost(job, model):
    command = ["env", f"PYTHONPATH={oracles.SOURCE}", oracles.python("torch"), PEER, job, model, FOLDER / f"{model}.pt"]
    done = measure.process(command, repeats=1)
    return float(done.stdout), done.mebibytes


def row(job, base, measured):
    figures = (f"{seconds:.1f} CPU s, {mebibytes:,.0f} MiB" for seconds, mebibytes in (base, measured))
    return [job, *figures, f"{measured[0] / base[0]:.1f}", f"{measured[1] / base[1]:.1f}"]


def rows():
    for model in ("resnet50", "distilgpt2"):
        ported = cost("port", model)
        yield row(f"{model}, against `verify`", cost("verify", model), ported)
    yield row("a narrow GPT of 200 blocks, against 20", cost("port", "20"), cost("port", "200"))


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    measure.table(["job", "baseline", "port", "ratio of times", "ratio of memory"], rows())
