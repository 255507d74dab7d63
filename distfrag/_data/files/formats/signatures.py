"""Recognising a file by its content: the formats that are read, and those that are only named."""

import functools
import importlib.util
import re
from typing import IO

from distfrag._data.files.access import DECOMPRESSORS
from distfrag._data.files.failures import Failure
from distfrag._data.files.names import LIST_SUFFIXES, suffix_of

IMAGE_FORMATS = frozenset(
    {"PNG", "JPEG", "JPEG2000", "GIF", "WebP", "BMP", "AVIF", "PNM", "TIFF"}
    | {"NPY", "NPZ", "IDX", "HDF5", "MRC"}
)
ARCHIVES = frozenset({"zip", "tar", "gz", "bz2", "xz"})
_COMPRESSIBLE = ("IDX", "NPY", "TIFF", "MRC", "PNM")
_EXTRAS = {"HDF5": ("h5py", "hdf5"), "MRC": ("mrcfile", "mrc")}
_HEAD_BYTES = 2056  # HDF5's signature may follow a block of the user's.

_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
# The first that matches wins. DICOM leads, since its first 128 bytes are free and may look like TIFF.
_SIGNATURES = {
    "DICOM": rb".{128}DICM[\0\2\x08]",
    "tar": rb".{257}ustar",
    "Apple_PNG": rb"\x89PNG\r\n\x1a\n....CgBI",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG_LS": rb"\xff\xd8(?:\xff\xe8\0\x20SPIFF|\xff\xf7)",
    "JPEG": rb"\xff\xd8\xff",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "NPY": rb"\x93NUMPY",
    "zip": rb"PK(?:\x03\x04|\x05\x06)",
    "MRC": rb".{208}MAP[ \0](?:D[AD]\0\0|\x11\x11\0\0|\0\0\0\0)",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "IDX": rb"\0\0[\x08\x09\x0b-\x0e][\x02-\x05]",
    "gz": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\0",
    "JPEG2000": rb"\0\0\0\x0cjP  \r\n\x87\n|\xff\x4f\xff\x51",
    "AVIF": rb"....ftyp(?:....){0,8}avi[fs]",
    "PNM": rb"P[1-6f]" + _GAP + rb"\d+" + _GAP + rb"\d+[\s#]",
    "MATLAB": rb"MATLAB \d\.\d MAT-file",
    "HDF5": rb"(?:.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n",
    "Parquet": rb"PAR1\x15",
    "NIfTI": rb".{344}n[+i]1\0|....n[+i]2\0\r\n",
    "FITS": rb"SIMPLE  = {20,21}[TF]",
    "NetCDF_3": rb"CDF[\x01\x02\x05]",
    "HDF4": rb"\x0e\x03\x13\x01",
    "GRIB": rb"GRIB...[\x01\x02]",
    "NITF": rb"NITF0[12]\.|NSIF01\.",
    "ERDAS": rb"EHFA_HEADER_TAG",
    "NRRD": rb"NRRD000",
    "MetaImage": rb"ObjectType = Image",
    "CZI": rb"ZISRAWFILE",
    "ND2": rb"\xda\xce\xbe\x0a",
    "LIF": rb"p\0\0\0....\*",
    "HEIF": rb"....ftyp(?:hei[cxms]|hev[cx]|m[is]f1)",
    "JPEG_XL": rb"\xff\x0a|\0\0\0\x0cJXL \r\n",
    "JPEG_XR": rb"II\xbc[\0\1]",
    "OpenEXR": rb"v/1\x01",
    "Radiance": rb"#\?(?:RADIANCE|RGBE)\n",
    "PAM": rb"P7\n",
    "PFM": rb"PF\s+\d+\s+\d+\s",
    "Photoshop": rb"8BPS\0[\1\2]",
    "QOI": rb"qoif\0",
    "DDS": rb"DDS \|\0\0\0",
    "SGI": rb"\x01\xda[\0\1][\1\2]\0[\1-\3]",
    "Sun_raster": rb"Y\xa6j\x95",
    "DPX": rb"SDPX|XPDS",
    "GIMP": rb"gimp xcf ",
    "VRT": rb"\s*<VRTDataset",
    "ENVI": rb"ENVI\r?\n",
    "ASCII_grid": rb"(?i:ncols\s+\d+\s+nrows\s)",
    "MrSID": rb"msid[\0-\4]",
    "Analyze": rb"(?:\\\x01\0\0|\0\0\x01\\).{34}r",
    "SER": rb"LUCAM-RECORDER",
    "CBF": rb"###CBF",
    "Seven_Zip": rb"7z\xbc\xaf\x27\x1c",
    "RAR": rb"Rar!\x1a\x07",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "PDF": rb"%PDF-\d",
    "Arrow": rb"ARROW1\0\0",
    "video": rb"....ftyp|RIFF....AVI |\x1aE\xdf\xa3",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%s>%s)" % (k.encode(), v) for k, v in _SIGNATURES.items()), re.DOTALL)

# These have no signature, or that of a format which would give a wrong picture.
_RAW_SUFFIXES = "dng cr2 cr3 nef nrw arw sr2 pef srw 3fr iiq erf raf orf rw2"
_BY_SUFFIX = {"ims": "Imaris", "mrxs": "MIRAX", "dm3": "Gatan", "dm4": "Gatan", "tga": "TGA"}
_BY_SUFFIX |= dict.fromkeys(("vsi", "oib", "oir", "ets"), "Olympus")
_BY_SUFFIX |= dict.fromkeys(_RAW_SUFFIXES.split(), "camera_raw")
# Old files lack the mark, or it is too short to be trusted.
_IF_UNSIGNED = {"mrc": "MRC", "mrcs": "MRC", "dcm": "DICOM", "dicom": "DICOM", "pcx": "PCX", "ico": "ICO"}
_SPELLINGS = {"NetCDF_3": "NetCDF-3", "Seven_Zip": "7-Zip"}

_MAGICK = "convert it with ImageMagick (magick IN OUT.tif)"
_CURE_OF_EACH = {
    "DICOM": "convert it with dcmtk (dcmj2pnm +on2 IN OUT.png), or save pydicom's pixel_array as .npy",
    "NIfTI Analyze NRRD MetaImage": "read it with nibabel or SimpleITK, and save the array as .npy",
    "FITS": "read it with astropy.io.fits.getdata, and save the array as .npy",
    "MATLAB": "read it with scipy.io.loadmat or mat73, and save the array as .npy",
    "NetCDF_3": "convert it to NetCDF-4 (nccopy -k nc4 IN OUT.nc)",
    "HDF4 GRIB NITF ERDAS VRT ENVI ASCII_grid MrSID": "convert it with GDAL (gdal_translate IN OUT.tif)",
    "CZI ND2 LIF Imaris Olympus Gatan": "convert it with Bio-Formats (bfconvert IN OUT.ome.tif)",
    "MIRAX": "convert it with libvips (vips copy IN 'OUT.tif[tile,bigtiff]')",
    "HEIF JPEG_XL JPEG_XR OpenEXR Radiance PAM PFM Photoshop QOI TGA": _MAGICK,
    "DDS SGI Sun_raster DPX GIMP PCX ICO": _MAGICK,
    "Apple_PNG": "convert it with pngdefry",
    "CBF": "read it with fabio, and save the array as .npy",
    "Seven_Zip RAR Zstandard": "unpack it first",
    "JPEG_LS": "convert it with FFmpeg (ffmpeg -i IN OUT.png)",
    "camera_raw": "develop it with LibRaw (dcraw_emu -T IN)",
    "PDF": "extract its pictures with Poppler (pdfimages -png IN OUT)",
    "Arrow": "save the table as Parquet",
    "video SER": "extract its frames with FFmpeg (ffmpeg -i IN OUT/%06d.png)",
}
_CURES = {kind: cure for kinds, cure in _CURE_OF_EACH.items() for kind in kinds.split()}


def signature(file: IO[bytes], base: str = "") -> str | None:
    """Return the format of the outermost layer, "text" or None, and rewind. `base` is the file's name."""
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    if match := _SIGNATURE.match(head):
        return match.lastgroup
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    if is_utf16 or (head and not re.search(rb"[\x01-\x08\x0e-\x19]", head[:512])):
        return "text"
    return _IF_UNSIGNED.get(suffix_of(base))


def unwrap(file: IO[bytes], base: str = "") -> tuple[str | None, IO[bytes]]:
    """Return a file's format and its content, which is decompressed if need be. A tar stays as it is."""
    kind = signature(file, base)
    if kind not in DECOMPRESSORS:
        return kind, file
    content = DECOMPRESSORS[kind](file)
    inner = signature(content, base.rpartition(".")[0])
    if inner == "tar":
        return kind, file
    return inner if inner in _COMPRESSIBLE or inner in _CURES else None, content


def identify(file: IO[bytes], base: str = "") -> str | None:
    """Return one of IMAGE_FORMATS or ARCHIVES, a format for `why_unread`, "Parquet", "text" or None."""
    suffix = suffix_of(base)
    kind = _BY_SUFFIX.get(suffix) or unwrap(file, base)[0]
    return "text" if kind == "PNM" and suffix in LIST_SUFFIXES else kind


@functools.cache
def why_unread(kind: str | None, *, is_member: bool = False) -> Failure | None:
    """Name a known format that cannot be read here, with the cure."""
    if kind in _CURES:
        name = _SPELLINGS.get(kind, kind.replace("_", " "))
        return Failure("unsupported", f"it is {name}, which distfrag does not read", _CURES[kind])
    if kind in _EXTRAS and not importlib.util.find_spec(_EXTRAS[kind][0]):
        library, extra = _EXTRAS[kind]
        return Failure("unsupported", f"it is {kind}, which needs {library}", f"install 'distfrag[{extra}]'")
    if kind == "Parquet" and is_member:
        return Failure("unsupported", "it is Parquet inside an archive", "unpack the archive first")
    return None
