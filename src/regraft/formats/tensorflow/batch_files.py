"""A SavedModel is one model to `batch`, with all that its folder holds for it."""

from collections.abc import Iterator

from regraft.core.file_listing import Group, Listing

_MAIN_FILES = ("saved_model.pb", "saved_model.pbtxt")
_OWN_FILES = (*_MAIN_FILES, "fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb")


def find_models(listing: Listing) -> Iterator[Group]:
    folders = {file.folder for file in listing.files if file.folder and file.path.name.lower() in _MAIN_FILES}
    inner = {folder / name for folder in folders for name in ("variables", "assets")}
    listing.take(lambda file: file.folder in folders and file.path.name.lower() in _OWN_FILES)
    listing.take(lambda file: not inner.isdisjoint(file.path.parents))
    return (Group(folder, (folder,), folder.resolve().name) for folder in folders if inner.isdisjoint(folder.parents))
