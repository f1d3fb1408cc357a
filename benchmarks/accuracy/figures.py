"""Takes Koopline's estimates from its bundle, and prints figures beside their targets."""

from koopline_edge.arrays import Floats
from koopline_edge.estimation.bundle import Bundle
from koopline_edge.estimation.model import Model
from koopline_trainer.parts import Parts
from koopline_trainer.sdk.part_features import part_features


def estimate(bundle: Bundle, parts: Parts) -> Floats:
    """Through the ONNX graphs, with no gauge feedback."""
    model = Model(bundle, "cpu")
    return model.network.run_line(part_features(model, parts))


def print_target(what: str, figure: float, *, must: float | None = None, aim: float | None = None) -> None:
    """Lower is better."""
    verdicts = [
        f"{kind} {bound:g}: {'met' if figure <= bound else 'MISSED'}"
        for kind, bound in (("must reach", must), ("aim", aim))
        if bound is not None
    ]
    print(f"  {what} = {figure:.4g} ({'; '.join(verdicts)})", flush=True)
