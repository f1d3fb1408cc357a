"""`koopline-edge bench`."""

from koopline_edge.commands.options import SiteFile

_RUNS = 51


def bench(site_file: SiteFile) -> None:
    """Time the site's model on each provider and batch size. TensorRT's first build can take ten minutes."""
    from koopline_edge.config.site import read_site
    from koopline_edge.estimation.network import Network
    from koopline_edge.estimation.runners import BATCH_SIZES, PROVIDERS
    from koopline_edge.store.models import ModelShelf

    shelf = ModelShelf(read_site(site_file))
    network = Network(shelf.current(), "auto", shelf.engines)
    if network.building:
        print("Preparing TensorRT's engines...", flush=True)
        network.building.join()
    print(f"{'provider':<10}{'parts':>7}{'ms a batch':>12}{'parts a second':>16}")
    for name in PROVIDERS:
        if runner := network.runners.get(name):
            for rows in BATCH_SIZES:
                seconds = network.time(runner, rows, _RUNS)
                print(f"{name:<10}{rows:>7}{1000 * seconds:>12.3f}{rows / seconds:>16,.0f}")
        else:
            print(f"{name:<10}  not used: {network.problems.get(name, 'this box does not have it')}")
    routes = ", ".join(f"{name} {sizes}" for sizes, name in network.status()["routes"].items())
    print(f"`device: auto` takes {routes}.")
