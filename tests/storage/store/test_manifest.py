"""Telling which files are new."""

from firstsight.storage.files.locations import Location
from firstsight.storage.store.manifest import stamp_now, stamps


def test_a_listing_of_a_large_folder_finds_just_the_file_that_changed(bucket):
    files = [Location(f"{bucket}/in/{n}.csv") for n in range(25)]
    for file in files:
        file.write(b"old")
    known = {file: stamp_now(file) for file in files}
    files[3].write(b"new")
    assert [file for file, now in stamps(files).items() if now != known[file]] == [files[3]]
