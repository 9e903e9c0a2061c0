"""Writes four days of a hot-water tank as its controller would export them, faults included, and the weather."""

import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

FIRST_DAY = datetime(2024, 3, 11)
DAYS, STEP, ROWS_A_DAY = 4, timedelta(minutes=5), 288
HEADER = "Timestamp;Tank [°C];Return [°C];Spare [°C];Burner [%];Burner lamp;Pump;Gas meter [l]"


def record(rng):
    """The controller's lines and the weather's. The burner's heat reaches the tank three steps later."""
    tank, back, gas, dither, pump = 55.0, 45.0, 81_200, 0.0, False
    on_its_way, lines, weather = [30, 30], [], ["time,Outside [°C]"]
    for row in range(DAYS * ROWS_A_DAY):
        now = FIRST_DAY + row * STEP
        if now.minute == 0:
            outside = round(6 - 5 * np.cos(2 * np.pi * (now.hour - 3) / 24) + rng.normal(0, 1), 1)
            weather.append(f"{now:%Y-%m-%dT%H:%M},{outside}")
        dither = 0.7 * dither + rng.normal(0, 14)
        burner = int(np.clip(35 + 4 * (55 - tank) + dither, 0, 100))
        pump = 6 <= now.hour < 22
        numbers = f"{tank:.2f};{back:.2f};-999.9;{burner}".replace(".", ",")
        lines.append(f"{now:%d.%m.%Y %H:%M};{numbers};{int(burner > 0)};{'ON' if pump else 'OFF'};{gas}")
        on_its_way.append(burner)
        loss = 0.012 * (tank - outside) + 0.04 * pump * (tank - back)
        tank += 0.025 * on_its_way.pop(0) - loss + rng.normal(0, 0.03)
        back += 0.1 * pump * (tank - back) - 0.025 * (back - outside) + rng.normal(0, 0.03)
        gas += burner
    return lines, weather


def spoil(lines):
    fields = lines[100].split(";")
    lines[100] = ";".join([*fields[:2], "-999,9", *fields[3:]])  # a sensor drops out
    lines[400] = lines[400][:24]  # the logger is interrupted
    lines[700:703] = [None] * 3  # it restarts


def main(out="export"):
    folder = Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    lines, weather = record(np.random.default_rng(0))
    spoil(lines)
    for day in range(DAYS):
        rows = filter(None, lines[day * ROWS_A_DAY : (day + 1) * ROWS_A_DAY])
        text = "\r\n".join(["Boiler house 2, trend export", "", HEADER, *rows, ""])
        (folder / f"boiler_{FIRST_DAY + timedelta(days=day):%m%d}.csv").write_bytes(text.encode("cp1252"))
    (folder / "weather.csv").write_bytes("\n".join([*weather, ""]).encode("cp1252"))


if __name__ == "__main__":
    main(*sys.argv[1:])
