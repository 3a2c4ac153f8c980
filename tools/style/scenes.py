"""Draws what games show and photos lack: flat colours, clean gradients and hard-edged shapes."""

import colorsys
from random import Random

from PIL import Image, ImageDraw, ImageOps

Colour = tuple[int, ...]


def random_colour(random: Random) -> Colour:
    rgb = colorsys.hsv_to_rgb(random.random(), random.random() ** 1.5, random.random() ** 0.5)
    return tuple(round(255 * channel) for channel in rgb)


def shaded(colour: Colour, light: float) -> Colour:
    return tuple(round(channel * light) for channel in colour)


def gradient(size: tuple[int, int], top: Colour, bottom: Colour) -> Image.Image:
    return ImageOps.colorize(Image.linear_gradient("L").resize(size), top, bottom)


def draw_ball(draw: ImageDraw.ImageDraw, x: float, y: float, radius: float, colour: Colour) -> None:
    rings = 48
    for ring in range(rings):
        inward = ring / rings
        centre = (x - 0.35 * radius * inward, y - radius * (1 + 0.45 * inward))
        draw.circle(centre, radius * (1 - inward), shaded(colour, 1 - 0.6 * (1 - inward) ** 2))


def draw_block(
    draw: ImageDraw.ImageDraw, x: float, y: float, radius: float, colour: Colour, random: Random
) -> None:
    """A box or a pyramid, seen from a corner."""
    top = y - radius * random.uniform(0.8, 4)
    rise = radius * random.uniform(0.1, 0.5)
    pointed = random.random() < 0.3
    for side, light in ((-radius, 0.85), (radius, 0.55)):
        upper = [(x, top)] if pointed else [(x + side, top - rise), (x, top)]
        draw.polygon([(x, y), (x + side, y - rise), *upper], shaded(colour, light))
    if not pointed:
        lid = [(x, top), (x - radius, top - rise), (x, top - 2 * rise), (x + radius, top - rise)]
        draw.polygon(lid, colour)


def draw_scene(size: tuple[int, int], random: Random) -> Image.Image:
    """Shapes on a plain under a sky. Some scenes are all sky, and some skies are one colour."""
    width, height = 2 * size[0], 2 * size[1]
    zenith, ground = random_colour(random), random_colour(random)
    haze = zenith if random.random() < 0.4 else random_colour(random)
    scene = gradient((width, height), zenith, haze)
    if random.random() < 0.8:
        horizon = round(height * random.uniform(0.2, 0.7))
        plain = gradient((width, height - horizon), ground, shaded(ground, random.uniform(0.7, 1)))
        scene.paste(plain, (0, horizon))
        draw = ImageDraw.Draw(scene)
        for y in sorted(random.uniform(horizon, height) for _ in range(random.randint(1, 12))):
            x, radius = random.uniform(0, width), height * random.uniform(0.03, 0.16)
            shadow = (x - radius / 2, y - radius / 2, x + 2 * radius, y + radius / 8)
            draw.ellipse(shadow, shaded(ground, 0.45))
            if random.random() < 0.4:
                draw_ball(draw, x, y, radius, random_colour(random))
            else:
                draw_block(draw, x, y, radius, random_colour(random), random)
    return scene.reduce(2)
