"""Pictures that the tests draw, and their files."""

import base64
import io

import numpy as np
from PIL import Image, ImageDraw


def noise(width, height, seed=0, channels=3):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8))


def shape(kind, colour, size=(320, 240)):
    image = Image.new("RGB", size, "white")
    x, y, radius = size[0] // 2, size[1] // 2, min(size) // 3
    getattr(ImageDraw.Draw(image), kind)((x - radius, y - radius, x + radius, y + radius), fill=colour)
    return image


def encoded(image, kind="PNG", **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def data_url(data):
    return "data:image/png;base64," + base64.b64encode(data).decode()
