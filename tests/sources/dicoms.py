"""DICOM files written on the spot, in the encodings that scanners use."""

import io

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, dcmwrite, uid
from pydicom.encaps import encapsulate


def dataset(frames, photometric="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, bits=None, planar=0, **tags):
    """`frames` is (t, h, w) or (t, h, w, 3), uint8 or uint16."""
    ds = Dataset()
    ds.file_meta = FileMetaDataset()
    ds.file_meta.TransferSyntaxUID = syntax
    ds.SOPClassUID = ds.file_meta.MediaStorageSOPClassUID = uid.UltrasoundMultiFrameImageStorage
    ds.SOPInstanceUID = ds.file_meta.MediaStorageSOPInstanceUID = "1.2.3.4"
    ds.Modality, ds.PatientID, ds.StudyInstanceUID = "US", "0012345 ", "1.2.3"
    ds.NumberOfFrames, ds.Rows, ds.Columns = frames.shape[:3]
    ds.PhotometricInterpretation, ds.SamplesPerPixel = photometric, 3 if frames.ndim == 4 else 1
    ds.BitsAllocated, ds.PixelRepresentation = 8 * frames.itemsize, 0
    ds.BitsStored = bits or ds.BitsAllocated
    ds.HighBit = ds.BitsStored - 1
    if frames.ndim == 4:
        ds.PlanarConfiguration = planar
    stored = np.moveaxis(frames, -1, 1) if planar else frames
    ordered = stored.astype(stored.dtype.newbyteorder("<" if syntax.is_little_endian else ">"))
    ds.add_new("PixelData", "OB" if frames.itemsize == 1 else "OW", ordered.tobytes())
    ds.update(tags)
    return ds


def with_palette(ds, colours, bits=16, segmented=False):
    """`colours` is uint8 (256, 3)."""
    word = "<u2" if ds.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
    for name, table in zip(("Red", "Green", "Blue"), colours.T, strict=True):
        ds.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, bits])
        words = table.astype(np.uint16) << 8 if bits == 16 else np.ascontiguousarray(table).view("<u2")
        words = np.concatenate([[0, 256], words]) if segmented else words
        ds.add_new(f"{'Segmented' * segmented}{name}PaletteColorLookupTableData", "OW", words.astype(word).tobytes())
    return ds


def compressed(ds, syntax, streams):
    ds.file_meta.TransferSyntaxUID = syntax
    ds.add_new("PixelData", "OB", encapsulate(streams))
    return ds


def by_pillow(frames, kind, **options):
    streams = [io.BytesIO() for _ in frames]
    for frame, stream in zip(frames, streams, strict=True):
        Image.fromarray(frame).save(stream, kind, **options)
    return [stream.getvalue() for stream in streams]


def by_gdcm(ds, syntax_name, path):
    import gdcm

    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(save(ds, path)))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax_name)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    return path


def region(spatial_format=1, data_type=1, right=100, bottom=100):
    item = Dataset()
    item.RegionSpatialFormat, item.RegionDataType = spatial_format, data_type
    item.RegionLocationMaxX1, item.RegionLocationMaxY1 = right, bottom
    item.PhysicalUnitsXDirection = item.PhysicalUnitsYDirection = 3
    item.PhysicalDeltaX, item.PhysicalDeltaY = -0.05, 0.04
    return item


def save(ds, path):
    dcmwrite(path, ds, enforce_file_format=True)
    return path
