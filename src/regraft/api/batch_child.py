"""The process that converts a batch's models, one after another."""

from pathlib import Path

from regraft.api.arguments import several
from regraft.api.conversion import Options
from regraft.api.convert import convert_opened
from regraft.api.opened_model import Loading, open_model
from regraft.batching.jobs import Job, Outcome
from regraft.batching.journal import stamp
from regraft.batching.workers import serve
from regraft.core.errors import RegraftError, refusing_os_errors


def convert_one(job: Job) -> Outcome:
    options = dict(job.options)
    loading = {key: options.pop(key) for key in Loading.__annotations__ if key in options}
    try:
        with refusing_os_errors():
            opened, like = open_model(job.paths, **loading), several(options.get("like"))
            files = [*opened.files, *(open_model(like).files if like else ())]
            files += [Path(text) for key in ("recipe", "mean") if isinstance(text := options.get(key), str)]
            # A folder or a state file that was named can come to mean a newer checkpoint.
            read = {path: stamp(path) for path in (*job.paths, *map(str, files))}
            result = convert_opened(opened, job.output, Options(**options))
    except RegraftError as error:
        return Outcome("failed", [line for line in error.args if line])
    except Exception as error:
        return Outcome("failed", [f"unexpected {type(error).__name__}: {error}"])
    return Outcome("converted", result.notes, [str(path) for path in result.files], read)


if __name__ == "__main__":
    serve(convert_one)
