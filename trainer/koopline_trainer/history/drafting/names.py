"""What a tag's name suggests. Each pattern is matched against the name's `words`."""

import re


def words(name: str) -> str:
    """`Oven1.ZoneTemp_SP` as `oven 1 zone temp sp`."""
    return " ".join(re.findall(r"[A-Z]+(?![^\W\dA-Z_])|[A-Z]?[^\W\dA-Z_]+|\d+", name)).lower()


def _any_of(stems: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(stems.split())})\b".replace("_", " "))


PART = re.compile(
    r"(part|serial|batch|lot|unit|piece|item|wafer|coil|sample|barcode|sn|id)( ?(id|no|nr|number))?"
)
IDENTIFIER = _any_of("id serial barcode sn batch lot part$ number$ no$ nr$")
COUNTER = _any_of("count counter cnt done trigger")
PRODUCT = re.compile(r"\b(product|recipe|sku|article|variant)( (code|id|no|nr|number|name|type))?$|^code$")
RUNNING = _any_of("running run$")
SETPOINT = _any_of("setpoint set_point sp soll target")
ACTUAL = _any_of("actual pv ist")
QUALITY = _any_of(
    "quality gauge lab qc measurement result width thickness diameter length weight mass hardness porosity "
    r"roughness gloss strength tensile flatness warp\w* shrinkage ovality defects? yield assay purity impurit\w+ "
    "dissolution release solvent concentrate deviation adhesion elongation"
)
NOISE = _any_of(r"ambient outside outdoor humidity weather raw incoming supplier api property feed$ shift")
CONTROL = _any_of("c_actual$ speed rpm flow rate dosing dose valve gap set mv cmd command")
UNCONTROLLED = _any_of("u_actual$")
STATISTIC = _any_of("mean avg average median min max sd std stdev range change sum total")
MEASURE = re.compile(
    r"(temp|temperature|pressure|speed|flow|level|force|torque|current|voltage|power|vibration)\d*"
)
LAB_FILE = _any_of(r"lab\w* lims qc quality gauges? inspections? readings?")
