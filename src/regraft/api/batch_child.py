"""The process that converts a batch's models, one after another."""

import tempfile

from regraft.api import archives
from regraft.api.arguments import listed, pairs
from regraft.api.conversion import Options
from regraft.api.convert import convert_opened
from regraft.api.opened_model import Loading, open_model
from regraft.batching.jobs import Job, Outcome
from regraft.batching.journal import stamp
from regraft.batching.workers import serve
from regraft.core.errors import RegraftError, refusing_os_errors
from regraft.core.file_versions import watching


def convert_one(job: Job) -> Outcome:
    try:
        with refusing_os_errors():
            return _converted(job)
    except RegraftError as error:
        return Outcome("failed", [line for line in error.args if line])
    except Exception as error:
        return Outcome("failed", [f"unexpected {type(error).__name__}: {error}"])
    finally:
        archives.remove_unpacked()


def _converted(job: Job) -> Outcome:
    given = dict(job.options)
    loading = {key: given.pop(key) for key in Loading.__annotations__ if key in given}
    options = Options(**given)
    # A folder that was named can come to hold a newer checkpoint, so it is stamped as well as the files in it.
    models = job.paths, options.like, *pairs(options.source, "source").values()
    read = {str(path): stamp(str(path)) for paths in models for path in listed(paths)}
    with watching() as versions:
        result = convert_opened(open_model(job.paths, **loading), job.output, options)
        # This process has a temporary folder of its own, which holds only what it has unpacked.
        read |= {str(path): stamp(str(path)) for path, _ in versions if not path.is_relative_to(tempfile.gettempdir())}
    return Outcome("converted", result.notes, [str(path) for path in result.files], read)


if __name__ == "__main__":
    serve(convert_one)
