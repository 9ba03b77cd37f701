"""Decoding and resizing of images, against Pillow."""

import io
import struct
import subprocess
import zlib

import numpy as np
import pytest
from pictures import encoded, noise
from PIL import Image, ImageOps

RGB = noise(37, 22)
RGBA = noise(37, 22, channels=4)


@pytest.fixture
def decode(build, tmp_path):
    """Returns the pixels, or the error's text."""

    def run(data, *resize):
        (tmp_path / "picture").write_bytes(data)
        command = [build / "tests" / "image_driver", tmp_path / "picture", *map(str, resize)]
        result = subprocess.run(command, capture_output=True, check=False)
        assert result.returncode in (0, 1)
        if result.returncode:
            return result.stderr.decode()
        size, pixels = result.stdout.split(b"\n", 1)
        width, height = map(int, size.split())
        return np.frombuffer(pixels, np.uint8).reshape(height, width, 3).astype(int)

    return run


def by_pillow(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))


def png(width, height, depth, colour, rows):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


FILES = {
    **{f"png-{mode}": encoded(RGBA.convert(mode)) for mode in ("RGB", "RGBA", "L", "LA", "1", "P")},
    "png-colour-key": encoded(RGB, transparency=RGB.getpixel((0, 0))),
    **{f"jpeg-{mode}": encoded(RGB.convert(mode), "JPEG") for mode in ("RGB", "L")},
    "jpeg-cmyk": encoded(Image.frombytes("CMYK", RGBA.size, RGBA.tobytes()), "JPEG"),
    "jpeg-progressive": encoded(RGB, "JPEG", progressive=True),
    "webp": encoded(RGB, "WEBP"),
    "webp-alpha": encoded(RGBA, "WEBP", lossless=True),
    "webp-animated": encoded(RGB, "WEBP", lossless=True, save_all=True, append_images=[noise(37, 22, 1)]),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_has_pillows_pixels(decode, name):
    assert np.array_equal(decode(FILES[name]), by_pillow(FILES[name]))


@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (2, 3)])
def test_16_bits_keep_their_high_byte(decode, colour, channels):
    values = np.random.default_rng(0).integers(0, 1 << 16, (4, 5, channels))
    pixels = decode(png(5, 4, 16, colour, [row.astype(">u2").tobytes() for row in values]))
    assert np.array_equal(pixels, np.broadcast_to(values >> 8, (4, 5, 3)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_every_exif_orientation(decode, kind):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        data = encoded(RGB, kind, exif=exif)
        assert by_pillow(data).shape == ((37, 22, 3) if orientation > 4 else (22, 37, 3))
        assert np.array_equal(decode(data), by_pillow(data)), orientation


@pytest.mark.parametrize("name", ["bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(64, 64), (9, 5), (37, 50), (11, 22), (1, 1)])
def test_resizing_has_pillows_pixels(decode, name, size):
    assert np.array_equal(decode(encoded(RGB), *size, name), RGB.resize(size, Image.Resampling[name.upper()]))


@pytest.mark.parametrize("name", ["png-RGB", "jpeg-RGB", "jpeg-progressive", "webp"])
def test_a_truncated_file_is_refused(decode, name):
    for size in 16, len(FILES[name]) // 2, len(FILES[name]) - 40:
        assert "picture' is a damaged image" in decode(FILES[name][:size])


def test_other_formats_and_huge_images_are_refused(decode):
    assert "is not a PNG, JPEG or WebP image" in decode(encoded(RGB, "GIF"))
    assert "is not a PNG, JPEG or WebP image" in decode(b"")
    assert "9000 by 9000 pixels; the limits" in decode(png(9000, 9000, 8, 2, []))
    assert "40000 by 1 pixels; the limits" in decode(png(40000, 1, 8, 2, []))
