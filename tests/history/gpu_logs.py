"""One machine's GPUs, as each monitor prints them."""

from datetime import timedelta

from tests.history.simulation import START

HEADER = (
    "timestamp, index, utilization.gpu [%], clocks.current.sm [MHz], temperature.gpu, "
    "power.draw [W], memory.used [MiB], clocks_event_reasons.active"
)


def samples(clock, seconds=120, gpus=4, mask=lambda gpu, second: 4, every=1):
    """Idle for ten samples, then busy. `clock` and `mask` take a GPU and a second."""
    for second in range(0, seconds, every):
        for gpu in range(gpus):
            at = START + timedelta(seconds=second, milliseconds=3 * gpu)
            if second < 10 * every:
                yield at, gpu, 0, 345, 30, 70.5, 4, 1
            else:
                yield at, gpu, 99, clock(gpu, second), 60 + gpu, 680.25, 41000, mask(gpu, second)


def query(rows):
    lines = [
        f"{at:%Y/%m/%d %H:%M:%S}.{at.microsecond // 1000:03}, {gpu}, {used} %, {clock} MHz, "
        f"{heat}, {power:.2f} W, {memory} MiB, 0x{mask:016X}"
        for at, gpu, used, clock, heat, power, memory, mask in rows
    ]
    return "\n".join([HEADER, *lines, ""])


def dmon(rows):
    lines = []
    for index, (_, gpu, used, clock, heat, power, memory, _) in enumerate(rows):
        if index % 44 == 0:
            lines.append("# gpu    pwr  gtemp  mtemp     sm    mem   mclk   pclk     fb")
            lines.append("# Idx      W      C      C      %      %    MHz    MHz     MB")
        lines.append(f"{gpu:5}{power:7.0f}{heat:7}      -{used:7}     40   2619{clock:7}{memory:7}")
    return "\n".join([*lines, ""])


def dcgmi(rows):
    lines = []
    for index, (_, gpu, used, clock, heat, power, memory, _) in enumerate(rows):
        if index % 48 == 0:
            lines += ["#Entity   GRACT   SMCLK   TMPTR   POWER     FBUSD", "ID          C    W"]
        active = "N/A" if index < 4 else f"{used / 100:.3f}"
        lines.append(f"GPU {gpu:<5} {active:7} {clock:<7} {heat:<7} {power:<9.3f} {memory}")
    return "\n".join([*lines, ""])


def pinned(gpu, second):
    return 1500 if gpu == 2 else 1920 + 15 * ((second + gpu) % 3)
