"""The demo line makes rubber door seals: it mixes a compound, extrudes the profile and cures it.

A stiffer compound heats and swells more at the die, and a hot barrel makes the width less sensitive to it.
Curing follows Arrhenius' law, and is slowed by a thick profile and helped by the heat of mixing. Moisture
from the air boils into pores in a hot oven. The die wears and the curative's strength drifts, unmeasured.
"""

import numpy as np

from koopline_edge.arrays import Floats
from koopline_edge.config.line import Line
from koopline_trainer.simulator.plant import Habit, Plant, Reaction, Values, Variable


def _control(unit: str, low: float, high: float, step: float, resolution: float) -> dict[str, object]:
    limits = {"min": low, "max": high, "max_step": step, "resolution": resolution}
    return {"role": "control", "unit": unit, **limits}


_LINE = {
    "name": "seals",
    "time": "time",
    "part": "serial",
    "stages": [
        {
            "name": "mixing",
            "signals": {
                "RotorSpeed": _control("rpm", 36, 54, 3, 0.1),
                "PolymerViscosity": {"role": "noise", "unit": "MU"},
                "Humidity": {"role": "noise", "unit": "%"},
                "MixerPower": {"unit": "kW"},
                "DumpTemperature": {"unit": "°C"},
            },
            "quality": {"CompoundViscosity": {"target": 60, "lower": 50, "upper": 70, "unit": "MU"}},
        },
        {
            "name": "extrusion",
            "signals": {
                "ScrewSpeed": _control("rpm", 24, 36, 3, 0.05),
                "BarrelTemperature": _control("°C", 70, 94, 4, 0.5) | {"settle": 12},
                "CoolingWater": {"role": "noise", "unit": "°C"},
                "MeltTemperature": {"unit": "°C"},
                "MeltPressure": {"unit": "bar"},
                "MotorCurrent": {"unit": "A"},
            },
            "quality": {"Width": {"target": 13.0, "lower": 12.4, "upper": 13.6, "unit": "mm"}},
        },
        {
            "name": "curing",
            "signals": {
                "OvenTemperature": _control("°C", 205, 235, 4, 0.5) | {"settle": 12},
                "MicrowavePower": _control("kW", 4, 8, 1, 0.02),
                "HallTemperature": {"role": "noise", "unit": "°C"},
                "CoreTemperature": {"unit": "°C"},
                "HeaterLoad": {"unit": "%"},
            },
            "quality": {
                "Hardness": {"target": 70, "lower": 64, "upper": 76, "unit": "ShA"},
                "Porosity": {"goal": "min", "upper": 3.0, "weight": 0.2, "unit": "%"},
            },
        },
    ],
}


def _mixer_power(v: Values) -> Floats:
    return 180 * (v["RotorSpeed"] / 45) ** 1.3 * (v["PolymerViscosity"] / 55) ** 0.8


def _compound_viscosity(v: Values) -> Floats:
    breakdown: Floats = 0.25 * (v["DumpTemperature"] - 140)
    return 60 + 1.1 * (v["PolymerViscosity"] - 55) - breakdown - 0.04 * (v["Humidity"] - 45)


def _melt_temperature(v: Values) -> Floats:
    shear_heat = 22 * (v["ScrewSpeed"] / 30) * (v["CompoundViscosity"] / 60) ** 0.5
    return v["BarrelTemperature"] + shear_heat + 0.6 * (v["CoolingWater"] - 18)


def _melt_pressure(v: Values) -> Floats:
    softening: Floats = np.exp(-0.012 * (v["MeltTemperature"] - 102))
    return 150 * (v["ScrewSpeed"] / 30) ** 0.6 * (v["CompoundViscosity"] / 60) * softening


def _width(v: Values) -> Floats:
    elasticity: Floats = np.exp(-(v["BarrelTemperature"] - 80) / 14)
    swell: Floats = 0.25 * elasticity * np.tanh((v["CompoundViscosity"] - 60) / 8)
    output = 0.055 * (v["ScrewSpeed"] - 30) + 0.006 * (v["MeltPressure"] - 150)
    return 13.06 + output + swell + v["DieWear"]


def _core_temperature(v: Values) -> Floats:
    microwaves = 5 * v["MicrowavePower"] * (13 / v["Width"]) ** 2
    core: Floats = (
        0.62 * v["OvenTemperature"] + microwaves + 0.2 * v["MeltTemperature"] + 0.3 * v["HallTemperature"]
    )
    return core


def _hardness(v: Values) -> Floats:
    rate = np.exp(0.04 * (v["CoreTemperature"] - 193) + 0.012 * (v["DumpTemperature"] - 140))
    cure: Floats = 1 - np.exp(-1.3 * rate * v["Curative"])
    hardness: Floats = 47.2 + 30 * cure + 0.25 * (v["CompoundViscosity"] - 60) - 0.09 * (v["Humidity"] - 45)
    return hardness


def _porosity(v: Values) -> Floats:
    boiling: Floats = np.exp((v["OvenTemperature"] - 220) / 25)
    return 0.4 + 0.9 * (v["Humidity"] / 45) ** 2 * boiling * (150 / v["MeltPressure"])


def demo_line() -> Plant:
    mixing = [
        Variable("RotorSpeed", 45.0, wander=0.05),
        Variable("PolymerViscosity", 55.0, wander=2.2, memory=6, error=0.1),
        Variable("Humidity", 45.0, wander=4.0, memory=60, error=0.3),
        Variable("MixerPower", _mixer_power, wander=1.5, memory=2, error=0.5),
        Variable("DumpTemperature", lambda v: 95 + 0.25 * v["MixerPower"], wander=0.8, memory=3, error=0.2),
        Variable("CompoundViscosity", _compound_viscosity, wander=0.25, error=0.3),
    ]
    extrusion = [
        Variable("ScrewSpeed", 30.0, wander=0.02),
        Variable("BarrelTemperature", 80.0, wander=0.15, lag=1.5),
        Variable("CoolingWater", 18.0, wander=1.2, memory=40, error=0.1),
        Variable("DieWear", 0.0, wander=0.02, memory=600),
        Variable("MeltTemperature", _melt_temperature, wander=0.4, memory=3, error=0.15),
        Variable("MeltPressure", _melt_pressure, wander=1.2, memory=2, error=0.4),
        Variable("MotorCurrent", lambda v: 12 + v["MeltPressure"] * v["ScrewSpeed"] / 110, wander=0.5),
        Variable("Width", _width, wander=0.012, error=0.015),
    ]
    curing = [
        Variable("OvenTemperature", 220.0, wander=0.2, lag=1.5),
        Variable("MicrowavePower", 6.0, wander=0.01),
        Variable("HallTemperature", 22.0, wander=1.5, memory=80, error=0.1),
        Variable("Curative", 1.0, wander=0.015, memory=600),
        Variable("CoreTemperature", _core_temperature, wander=0.5, memory=3, error=0.2),
        Variable("HeaterLoad", lambda v: 0.3 * (v["OvenTemperature"] - v["HallTemperature"]), wander=0.4),
        Variable("Hardness", _hardness, wander=0.15, error=0.2),
        Variable("Porosity", _porosity, wander=0.03, error=0.04),
    ]
    operators: dict[str, Habit | Reaction] = {
        "RotorSpeed": Habit(reach=4, hold=25),
        "ScrewSpeed": Habit(reach=2.5, hold=15),
        "BarrelTemperature": Habit(reach=7, hold=40),
        "OvenTemperature": Habit(reach=6, hold=40),
        "MicrowavePower": Habit(reach=0.9, hold=15),
    }
    return Plant(Line.model_validate(_LINE), [mixing, extrusion, curing], operators, cycle=2.0, read_every=3)
