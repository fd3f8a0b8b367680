"""A reader for HARK's zip archives of measured transfer functions."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from bnp_audition.arrays.formats.impulse_responses import MAX_DIRECTIONS, fit_array_to_transfer_functions
from bnp_audition.arrays.geometry import MAX_MICROPHONES, MicrophoneArray
from bnp_audition.errors import InputError
from bnp_audition.utils.array_types import Array

_MAX_UNCOMPRESSED_MB = 512
_MAX_XML_MB = 4
_MATRIX_HEADER_BYTES = 76  # a 32-byte signature, a 32-byte data type, and the int32 rank and two dimensions
_DEFAULT_SAMPLE_RATE = 16_000  # HARK's default in Hz, which applies to files that give a rate of 0


def read_hark_zip(path: Path) -> MicrophoneArray:
    """Return the array in the HARK archive `path`.

    The positions are fitted to the transfer functions, because those in microphones.xml may be placeholders.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, path.name)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from error
    except (ElementTree.ParseError, KeyError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a valid HARK transfer function archive ({error}); export it again.") from error


def _read_archive(archive: zipfile.ZipFile, array_name: str) -> MicrophoneArray:
    if sum(member.file_size for member in archive.infolist()) > _MAX_UNCOMPRESSED_MB * 2**20:
        raise InputError(f"The uncompressed archive is over {_MAX_UNCOMPRESSED_MB} MB; export fewer directions.")
    has_localization = any("/localization/tf" in name for name in archive.namelist())
    directory = "transferFunction/localization" if has_localization else "transferFunction/separation"
    documents = {name: _read_xml(archive, name) for name in ("source.xml", "microphones.xml", "config.xml")}
    sources = [element.attrib for element in documents["source.xml"].iter("position")]
    if not 0 < len(sources) <= MAX_DIRECTIONS:
        raise InputError(f"source.xml lists {len(sources)} directions; export 1 to {MAX_DIRECTIONS}.")
    transfer_functions = np.stack(
        [_parse_matrix(archive.read(f"{directory}/tf{int(source['id']):05d}.mat")) for source in sources]
    )
    rates = (int(document.findtext(".//samplingRate") or 0) for document in documents.values())
    rate = next(filter(None, rates), _DEFAULT_SAMPLE_RATE)
    directions = np.array([[float(source[axis]) for axis in "xyz"] for source in sources])
    return fit_array_to_transfer_functions(directions, transfer_functions, rate, array_name)


def _read_xml(archive: zipfile.ZipFile, file_name: str) -> ElementTree.Element:
    """Return the root element of `file_name` in `archive`, or an empty element if the file is missing."""
    member_name = f"transferFunction/{file_name}"
    if member_name not in archive.namelist():
        return ElementTree.Element("missing")
    if archive.getinfo(member_name).file_size > _MAX_XML_MB * 2**20:
        raise InputError(f"{file_name} is over {_MAX_XML_MB} MB; export fewer directions.")
    return ElementTree.fromstring(archive.read(member_name))


def _parse_matrix(content: bytes) -> Array:
    """Return the transfer function, of shape (bins, microphones), in the `content` of a HARK matrix file."""
    rank, microphone_count, bin_count = np.frombuffer(content[64:_MATRIX_HEADER_BYTES], "<i4")
    if not content.startswith(b"HARK") or content[32:39] != b"complex" or rank != 2:
        raise ValueError("a .mat file is not a two-dimensional complex HARK matrix")
    if microphone_count > MAX_MICROPHONES:
        raise InputError(f"The archive has {microphone_count} microphones; export at most {MAX_MICROPHONES}.")
    return np.frombuffer(content[_MATRIX_HEADER_BYTES:], "<c8").reshape(microphone_count, bin_count).T
