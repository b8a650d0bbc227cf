"""Families of furniture, in metres: standing on y = 0 and facing +z."""

import math
from random import Random

import torch

from geomrecon._pytorch3d import Meshes
from geomrecon.data.solids import Solids


def procedural_mesh(kind: str, number: int) -> Meshes:
    """Model `number` of a class. It is the same on every call."""
    solids = Solids()
    _FAMILIES[kind](solids, Random(f"{kind}/{number}"))
    verts, faces = solids.mesh()
    return Meshes([torch.from_numpy(verts).float()], [torch.from_numpy(faces)])


def _spread(width: float, count: int) -> list[float]:
    """The centres of `count` equal parts of a centred span."""
    return [width * ((k + 0.5) / count - 0.5) for k in range(count)]


def _legs(
    solids: Solids, rng: Random, width: float, height: float, depth: float, thickness: float
) -> None:
    """Four legs: straight, splayed, braced, or joined in runners."""
    square = rng.random() < 0.55
    splay = rng.choice([0, 0, rng.uniform(0.05, 0.2) * height])
    taper = rng.choice([1, 1, rng.uniform(0.5, 0.8)])
    x, z = (width - thickness) / 2, (depth - thickness) / 2
    for side in (-1, 1):
        top = (x - splay, height, side * (z - splay))
        solids.rod((x, 0, side * z), top, thickness, taper=taper, square=square, pair=True)
    if height > 0.25 and rng.random() < 0.4:
        y = rng.choice([thickness / 2, rng.uniform(0.2, 0.5) * height])
        x, z = x - splay * y / height, z - splay * y / height
        solids.rod((x, y, -z), (x, y, z), 0.7 * thickness, square=square, pair=True)
        for along in rng.choice([(), (0,), (-z, z)]):
            solids.rod((-x, y, along), (x, y, along), 0.7 * thickness, square=square)


def _pedestal(solids: Solids, rng: Random, span: float, height: float, thickness: float) -> None:
    """One column, on a disc or on a star of feet."""
    if rng.random() < 0.35:
        solids.disc((0, 0, 0), (0.8 * span, 0.025, 0.8 * span))
        solids.rod((0, 0.01, 0), (0, height, 0), thickness, taper=rng.uniform(1, 2))
        return
    feet, hub, turn = rng.randint(3, 5), rng.uniform(0.05, 0.35) * height, rng.choice([0, 0.5])
    solids.rod((0, 0.8 * hub, 0), (0, height, 0), thickness)
    for foot in range(feet):
        angle = 2 * math.pi * (foot + turn) / feet
        x, z = span / 2 * math.sin(angle), span / 2 * math.cos(angle)
        solids.rod((x, 0.04, z), (0, hub, 0), 0.7 * thickness, taper=0.7, square=True)
        solids.box((x, 0, z), (0.045, 0.05, 0.045))


def _panel(
    solids: Solids, rng: Random, width: float, low: float, high: float, z: float, lean: float
) -> None:
    """A chair's back or a bed's end: a board, a pad, or bars in a frame."""

    def at(x: float, y: float) -> tuple[float, float, float]:
        return x, y, z - lean * (y - low) / (high - low)

    style = rng.choice(["board", "pad", "spindles", "spindles", "ladder", "band"])
    height, post, square = high - low, rng.uniform(0.022, 0.05), rng.random() < 0.6
    x = (width - post) / 2
    if style in ("board", "pad"):
        soft, thickness = (rng.uniform(0.2, 0.6), 0.08) if style == "pad" else (0, 0.03)
        solids.box(at(0, low - 0.03), (width, height + 0.03, thickness), soft=soft, lean=lean)
        return
    solids.rod(at(x, low - 0.03), at(x, high), post, square=square, pair=True)
    rail = height * (rng.uniform(0.35, 0.7) if style == "band" else rng.uniform(0.08, 0.2))
    soft = rng.choice([0, 0.3])
    solids.box(at(0, high - rail), (width, rail, post), soft=soft, lean=lean * rail / height)
    if style == "spindles":
        thickness = rng.uniform(0.012, 0.03)
        for x in _spread(width - 3 * post, max(2, round(width / rng.uniform(0.07, 0.14)))):
            solids.rod(at(x, low - 0.02), at(x, high - rail / 2), thickness, square=True)
    elif style == "ladder":
        for y in _spread(height - rail, rng.randint(1, 3)):
            solids.box(at(0, low + (height - rail) / 2 + y), (width - post, 0.6 * rail, 0.02))


def _upholstered(solids: Solids, rng: Random, width: float, seats: int, height: float) -> None:
    """A sofa or an armchair."""
    depth, seat = rng.uniform(0.68, 0.98), rng.uniform(0.38, 0.47)
    lift = rng.choice([0.02, rng.uniform(0.04, 0.1), rng.uniform(0.12, 0.24)])
    arm = rng.uniform(0.06, 0.17 if seats == 1 else 0.28) if rng.random() < 0.87 else 0
    back, pad, lean = rng.uniform(0.1, 0.2), rng.uniform(0.1, 0.16), rng.uniform(0, 0.12)
    frame, soft = rng.choice([0, 0.2, 0.3]), rng.uniform(0.2, 0.45)
    inner, deck = width - 2 * arm, seat - pad + 0.02
    _legs(solids, rng, width - 0.1, lift + 0.02, depth - 0.1, rng.uniform(0.03, 0.06))
    solids.box((0, lift, 0), (width - 0.02, deck - lift, depth - 0.02), soft=min(frame, 0.2))
    loose = rng.random() < 0.7
    top = height - rng.uniform(0, 0.15) * loose
    solids.box((0, lift, (back - depth) / 2), (width, top - lift, back), soft=frame, lean=lean)
    if arm:
        x, top = (width - arm) / 2, min(top, seat + rng.uniform(0.08, 0.3))
        solids.box((x, lift, 0), (arm, top - lift, depth), soft=frame, pair=True)
        if rng.random() < 0.3:
            roll = (x + 0.02, top - 0.04)
            solids.rod((*roll, -depth / 2), (*roll, depth / 2), arm + 0.06, pair=True)
    for x in _spread(inner, seats):
        solids.box((x, seat - pad, back / 2), (inner / seats, pad, depth - back), soft=soft)
        if loose:
            base, size = (x, seat - 0.03, back + 0.04 - depth / 2), (inner / seats, height - seat)
            solids.box(base, (*size, 0.18), soft=soft, lean=lean + 0.04)
    if seats > 1 and rng.random() < 0.35:
        base = (inner / 2 - 0.2, seat - 0.02, back + 0.25 - depth / 2)
        solids.box(base, (0.38, 0.33, 0.13), soft=0.5, lean=0.12, pair=True)
    if width > 2.1 and rng.random() < 0.45:  # a chaise at one end
        reach, wide = rng.uniform(0.5, 0.9), inner / seats + arm
        x, z = rng.choice([-1, 1]) * (width - wide) / 2, (depth + reach) / 2 - 0.05
        solids.box((x, lift, z), (wide, deck - lift, reach))
        solids.box((x, seat - pad, z), (wide, pad, reach), soft=soft)
        solids.box((x, 0, z + reach / 2 - 0.06), (wide - 0.1, lift, 0.04))


def _sofa(solids: Solids, rng: Random) -> None:
    width = rng.uniform(1.35, 2.7)
    _upholstered(
        solids, rng, width, 2 if width < rng.uniform(1.7, 2.3) else 3, rng.uniform(0.72, 1)
    )


def _chair(solids: Solids, rng: Random) -> None:
    style = rng.choices(["dining", "swivel", "armchair"], [6, 2, 2])[0]
    if style == "armchair":
        _upholstered(solids, rng, rng.uniform(0.65, 1.05), 1, rng.uniform(0.72, 1.02))
        return
    arms = rng.random() < (0.6 if style == "swivel" else 0.2)
    width, depth = rng.uniform(0.39, 0.5) + 0.07 * arms, rng.uniform(0.4, 0.5)
    seat, height, lean = rng.uniform(0.41, 0.49), rng.uniform(0.76, 1.05), rng.uniform(0.01, 0.12)
    pad = rng.uniform(0.025, 0.09)
    soft = rng.uniform(0.3, 0.7) if style == "swivel" else rng.choice([0, 0, 0.2, 0.4])
    solids.box((0, seat - pad, 0), (width, pad, depth), soft=soft)
    if style == "swivel":
        _pedestal(solids, rng, rng.uniform(0.48, 0.64), seat - pad / 2, 0.05)
        gap, z = rng.choice([-0.04, 0.1]), 0.04 - depth / 2
        solids.rod((0, seat - pad / 2, z), (0, seat + 0.2, z - lean / 3), 0.045, square=True)
        size = (width * rng.uniform(0.85, 1), height - seat - gap, rng.uniform(0.04, 0.1))
        solids.box((0, seat + gap, z), size, soft=soft, lean=lean)
    else:
        inset = 0.08 * soft
        _legs(solids, rng, width - inset, seat - pad / 2, depth - inset, rng.uniform(0.02, 0.045))
        _panel(solids, rng, width - inset, seat, height, 0.02 - depth / 2, lean)
    if arms:
        x, y, z = width / 2 - 0.02, seat + rng.uniform(0.17, 0.23), rng.uniform(0.1, 0.4) * depth
        solids.rod((x, seat - pad / 2, z), (x, y, z), 0.028, pair=True)
        rest = rng.uniform(0.025, 0.055)
        solids.rod((x, y, -depth / 2 - lean / 3), (x, y, z + 0.03), rest, square=True, pair=True)


def _bed(solids: Solids, rng: Random) -> None:
    width, length = (
        rng.choice([rng.uniform(0.9, 1.2), rng.uniform(1.35, 2)]),
        rng.uniform(1.95, 2.2),
    )
    lift, top = rng.choice([0.02, rng.uniform(0.08, 0.25)]), rng.uniform(0.4, 0.62)
    deck = max(lift + 0.06, top - rng.uniform(0.12, 0.25))
    _legs(solids, rng, width, lift + 0.02, length, rng.uniform(0.04, 0.08))
    solids.box((0, lift, 0), (width, deck - lift, length))
    solids.box((0, deck - 0.03, 0), (width - 0.04, top - deck + 0.03, length - 0.05), soft=0.2)
    _panel(solids, rng, width, deck, top + rng.uniform(0.2, 0.65), -length / 2, 0)
    if rng.random() < 0.5:
        _panel(solids, rng, width, deck, top + rng.uniform(0, 0.3), length / 2, 0)
    if rng.random() < 0.65:  # a blanket
        hem, cover = rng.uniform(0.1, deck + 0.02), rng.uniform(0.6, 0.78) * length
        solids.box(
            (0, hem, (length - cover) / 2), (width + 0.07, top + 0.04 - hem, cover), soft=0.2
        )
    if rng.random() < 0.8:
        pillows = 1 if width < 1.3 else 2
        size = (rng.uniform(0.65, 0.9) * width / pillows, rng.uniform(0.1, 0.2), 0.4)
        for x in _spread(width - 0.1, pillows):
            solids.box((x, top - 0.03, 0.27 - length / 2), size, soft=0.6, lean=0.05)


def _table(solids: Solids, rng: Random) -> None:
    low, slab = rng.random() < 0.28, rng.uniform(0.015, 0.06)
    height = (rng.uniform(0.38, 0.54) if low else rng.uniform(0.68, 0.8)) - slab
    if rng.random() < 0.3:
        width = depth = rng.uniform(0.6, 1.25)
        is_round = rng.random() < 0.65
        (solids.disc if is_round else solids.box)((0, height, 0), (width, slab, depth))
        if rng.random() < 0.6:
            _pedestal(solids, rng, 0.7 * width, height, rng.uniform(0.04, 0.13) * width)
        else:
            span = width * (0.7 if is_round else 0.95)
            _legs(solids, rng, span, height, span, rng.uniform(0.03, 0.07))
        return
    width = rng.uniform(0.85, 1.4) if low else rng.uniform(1.1, 2.2)
    depth = rng.uniform(0.48, 0.75) if low else rng.uniform(0.65, 1.05)
    solids.box((0, height, 0), (width, slab, depth))
    overhang, style = rng.choice([0, rng.uniform(0.04, 0.2)]), rng.random()
    width, depth = width - overhang, depth - 0.6 * overhang
    if style < 0.15:  # trestles
        x, head = 0.38 * width, rng.choice([0, -0.4 * depth])
        for side in (-1, 1):
            foot = (x, 0, side * 0.45 * depth)
            solids.rod(foot, (x, height, side * head), 0.04, square=True, pair=True)
        solids.rod((-x, height / 2, 0), (x, height / 2, 0), 0.04, square=True)
        return
    _legs(solids, rng, width, height, depth, rng.uniform(0.025, 0.09))
    if style < 0.6:
        apron = rng.uniform(0.04, 0.1)
        solids.box((0, height - apron, 0), (width - 0.04, apron, depth - 0.04))
    if low and rng.random() < 0.4:
        solids.box((0, rng.uniform(0.25, 0.6) * height, 0), (width - 0.05, 0.02, depth - 0.05))


def _desk(solids: Solids, rng: Random) -> None:
    width, depth = rng.uniform(1, 1.9), rng.uniform(0.52, 0.85)
    height, slab = rng.uniform(0.69, 0.75), rng.uniform(0.02, 0.04)
    solids.box((0, height, 0), (width, slab, depth))
    inner, deep = width - rng.uniform(0, 0.1), depth - 0.04
    support = rng.choices(["boards", "feet", "legs"], [6, 2, 1])[0]
    if support == "boards":
        solids.box((inner / 2 - 0.015, 0, 0), (0.03, height, deep), pair=True)
    elif support == "feet":
        z = rng.choice([0, -0.25 * depth])
        solids.box((inner / 2 - 0.05, 0, z), (0.04, height, rng.uniform(0.05, 0.12)), pair=True)
        solids.box((inner / 2 - 0.05, 0, 0), (0.06, 0.035, deep), pair=True)
    else:
        _legs(solids, rng, inner, height, deep, rng.uniform(0.03, 0.05))
    chests = rng.choice([(-1,), (1,), (1,), (-1, 1) if width > 1.3 else (-1,), ()])
    if not chests or rng.random() < 0.55:  # a modesty panel
        drop = rng.uniform(0.3, 0.8) * height
        solids.box((0, height - drop, 0.1 - deep / 2), (inner - 0.04, drop, 0.02))
    wide, bottom = rng.uniform(0.3, 0.44), rng.choice([0.02, 0.06, rng.uniform(0.2, 0.45)])
    tall = height - bottom
    drawers = max(1, round(tall / rng.uniform(0.15, 0.3)))
    for side in chests:
        x = side * (inner - wide - 0.01) / 2
        solids.box((x, bottom, 0), (wide, tall, deep - 0.02))
        for drawer in range(drawers):
            y, front = bottom + tall * drawer / drawers, tall / drawers
            solids.box((x, y + 0.01, deep / 2), (wide - 0.03, front - 0.02, 0.02))
            solids.box((x, y + 0.6 * front, deep / 2 + 0.015), (0.1, 0.015, 0.02))
    if rng.random() < 0.25:  # a keyboard tray
        solids.box((0, height - 0.11, 0), (inner - 0.04, 0.02, 0.8 * deep))
    if rng.random() < 0.2:  # shelves on top
        rise, span = rng.uniform(0.25, 0.8), rng.choice([width, 0.4])
        x, z = rng.choice([-1, 1]) * (width - span) / 2, 0.13 - depth / 2
        for edge in (-1, 1):
            solids.box((x + edge * (span / 2 - 0.01), height, z), (0.02, rise, 0.25))
        for y in (rise / 2, rise):
            solids.box((x, height + y, z), (span, 0.02, 0.25))


def _television(solids: Solids, rng: Random) -> None:
    if rng.random() < 0.2:  # a tube
        width = rng.uniform(0.45, 0.8)
        height, depth = width * rng.uniform(0.75, 0.9), width * rng.uniform(0.55, 0.85)
        solids.box((0, 0, 0.3 * depth), (width, height, 0.4 * depth), soft=rng.choice([0, 0.2]))
        solids.box((0, 0, -0.1 * depth), (0.75 * width, 0.8 * height, 0.8 * depth), soft=0.3)
        return
    width, thickness = rng.uniform(0.55, 1.3), rng.uniform(0.025, 0.09)
    height = width * rng.uniform(0.56, 0.72)
    stand = rng.choices(["plate", "feet", "none"], [5, 2, 2])[0]
    lift = 0 if stand == "none" else rng.uniform(0.04, 0.12)
    solids.box((0, lift, 0), (width, height, thickness))
    bulge = (rng.uniform(0.5, 0.85) * width, 0.65 * height, rng.uniform(0.03, 0.1))
    solids.box((0, lift + 0.1 * height, -thickness / 2), bulge)
    reach = rng.uniform(0.14, 0.32)
    if stand == "plate":
        foot = rng.choice([solids.box, solids.disc])
        foot((0, 0, 0), (rng.uniform(0.3, 0.65) * width, 0.018, reach))
        solids.box((0, 0.01, -0.01), (rng.uniform(0.05, 0.2), lift + 0.05, 0.03))
    elif stand == "feet":
        x = rng.uniform(0.05, 0.4) * width
        for z in (-reach / 2, reach / 2):
            solids.rod((max(x, 0.25 * width), 0, z), (x, lift + 0.01, 0), 0.02, pair=True)


_FAMILIES = {
    "bed": _bed,
    "chair": _chair,
    "desk": _desk,
    "sofa": _sofa,
    "table": _table,
    "television": _television,
}
