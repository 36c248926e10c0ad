from dataclasses import replace

from kmassets.frontends.encoder.check.models import SHAPES, random_model


def tiny(name, reach=6):
    """A window of 20 samples and a hop of 12, and no size that fills a tile."""
    shape = replace(SHAPES[name], kernels=(5, 3, 2), strides=(3, 2, 2), blocks=2, width=24, heads=2, max_distance=90)
    return random_model(shape, channels=20, reach=reach, groups=2)
