"""Speech for a recogniser: decode WAV, log-mel spectrogram, random mask. Clips differ in length.

stallmap tune examples/audio.py FOLDER --build shards
python examples/audio.py FOLDER shards

`examples/audio.py:make_batched` masks a whole batch at once.
"""

import functools
import io
import sys
import wave
from pathlib import Path

import numpy as np

from stallmap import Pipeline

BANDS, WINDOW_S, HOP_S = 64, 0.025, 0.010


def decode(data: bytes) -> dict:
    """PCM of 8 to 32 bits, mixed down to one channel."""
    with wave.open(io.BytesIO(data)) as file:
        channels, width, rate, frames, *_ = file.getparams()
        raw = np.frombuffer(file.readframes(frames), np.uint8).reshape(-1, width)
    # The top two bytes are precision enough. 8-bit WAV alone is unsigned.
    top = raw[:, -2:].copy().view("<i2") if width > 1 else (raw.astype(np.int16) - 128) * 256
    return {"wave": top.reshape(-1, channels).mean(axis=1, dtype=np.float32) / 2**15, "rate": rate}


@functools.cache
def mel_filters(rate: int, size: int) -> np.ndarray:
    edges = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), BANDS + 2))
    hertz = np.fft.rfftfreq(size, 1 / rate)
    triangles = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(BANDS)]
    return np.array(triangles, np.float32).T


def spectrogram(clip: dict) -> np.ndarray | None:
    """Frames by bands. A clip that is shorter than one window is dropped."""
    window, hop = round(WINDOW_S * clip["rate"]), round(HOP_S * clip["rate"])
    if len(clip["wave"]) < window:
        return None
    frames = np.lib.stride_tricks.sliding_window_view(clip["wave"], window)[::hop]
    size = max(512, 1 << window.bit_length())
    power = np.abs(np.fft.rfft(frames * np.hanning(window).astype(np.float32), size)) ** 2
    return np.log(power @ mel_filters(clip["rate"], size) + 1e-6)


def random_mask(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Blank a stretch of time and a stretch of bands, as SpecAugment does."""
    at, length, band, width = rng.random(4)
    frame, band = int(at * len(features)), int(band * BANDS)
    masked = features.copy()
    masked[frame : frame + int(length * len(features) / 5)] = 0
    masked[:, band : band + int(width * BANDS / 5)] = 0
    return masked


def random_masks(clips: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """The same for a batch, which is this step's own to change."""
    draws = rng.random((len(clips), 4)).tolist()
    for features, (at, length, band, width) in zip(clips, draws, strict=True):
        frame, band = int(at * len(features)), int(band * BANDS)
        features[frame : frame + int(length * len(features) / 5)] = 0
        features[:, band : band + int(width * BANDS / 5)] = 0
    return clips


def spectrograms(folder: str) -> Pipeline:
    return (
        Pipeline.from_files(folder, "*.wav")
        .step(Path.read_bytes, "read", deterministic=True)
        .step(decode, deterministic=True)
        .step(spectrogram, deterministic=True)
    )


def make_pipeline(folder: str) -> Pipeline:
    return spectrograms(folder).step(random_mask)


def make_batched(folder: str) -> Pipeline:
    return spectrograms(folder).step(random_masks, batched=True)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(f"usage: {sys.argv[0]} FOLDER [SHARDS]")
    with make_pipeline(sys.argv[1]).loader(*sys.argv[2:], batch_size=32) as loader:
        print(f"{sum(len(clips) for clips in loader):,} clips in one epoch")
