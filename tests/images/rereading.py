from distfrag._data.ingest.rereading import SourceFiles
from distfrag._data.rows.origins import Origins


def read_source(store, source, page=0, **part):
    """Read an image, or a part of it, again from the file that a store was made from."""
    with SourceFiles(Origins.of(store), [source]).open(source, page) as opened:
        pixels = opened.read(**part)
    return pixels[..., 0] if pixels.shape[-1] == 1 else pixels
