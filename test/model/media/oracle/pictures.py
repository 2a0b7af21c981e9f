"""Writes test/fixtures/pictures with Pillow: one card in each form that cameras and phones save, and a road sign."""
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

OUT = Path(__file__).parents[3] / "fixtures/pictures"

# Red and green above, blue and white below.
card = Image.new("RGB", (96, 64), "white")
for box, colour in [((0, 0, 48, 32), (255, 0, 0)), ((48, 0, 96, 32), (0, 255, 0)), ((0, 32, 48, 64), (0, 0, 255))]:
    card.paste(colour, box)
clear = card.convert("RGBA")
clear.paste((0, 0, 0, 0), (48, 32, 96, 64))

card.save(OUT / "baseline.jpg")
card.save(OUT / "progressive.jpg", progressive=True)
card.convert("L").save(OUT / "grey.jpg")
card.convert("CMYK").save(OUT / "cmyk.jpg")
for name, orientation, turn in [("turned.jpg", 6, Image.ROTATE_90), ("mirrored.jpg", 2, Image.FLIP_LEFT_RIGHT), ("turned.webp", 8, Image.ROTATE_270)]:
    exif = Image.Exif()
    exif[0x0112] = orientation
    card.transpose(turn).save(OUT / name, exif=exif)
clear.save(OUT / "alpha.png")
clear.quantize(4).save(OUT / "palette.png")
clear.convert("LA").save(OUT / "grey-alpha.png")
Image.fromarray(np.array(card.convert("L"), np.uint16) * 257).save(OUT / "grey-16.png")
card.save(OUT / "lossy.webp")
clear.save(OUT / "alpha.webp", lossless=True)
card.save(OUT / "animated.webp", save_all=True, append_images=[card.rotate(180)], lossless=True)

# A USB camera's frame leaves out the standard Huffman tables.
frame = (OUT / "baseline.jpg").read_bytes()
(OUT / "usb-camera.jpg").write_bytes(frame[: frame.index(b"\xff\xc4")] + frame[frame.index(b"\xff\xda") :] + bytes(100))


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


# Pillow writes no colour in 16 bits.
lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in np.array(clear, np.uint16) * 257)
header = chunk(b"IHDR", struct.pack(">IIBBBBB", 96, 64, 16, 6, 0, 0, 0))
(OUT / "alpha-16.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b""))

sign = Image.new("RGB", (640, 480), (150, 195, 235))
pen = ImageDraw.Draw(sign)
pen.rectangle((0, 380, 640, 480), (70, 140, 60))
pen.rectangle((310, 300, 330, 440), (110, 110, 110))
pen.regular_polygon((320, 180, 150), 8, fill=(200, 20, 25), outline="white", width=8)
pen.text((320, 180), "STOP", "white", ImageFont.load_default(88), anchor="mm", stroke_width=2)
sign.save(OUT / "sign.jpg", quality=80)
